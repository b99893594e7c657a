"""From command-line words and YAML files to a request."""

import argparse
import difflib
import inspect
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from types import NoneType
from typing import Any, Generic, NoReturn, TypeVar, get_args, get_type_hints

import jsonargparse
import yaml

from lgp_robust.cli.configs import load_value, read_config
from lgp_robust.cli.options import MODEL_OPTIONS, Inputs, flag
from lgp_robust.errors import InputError

T = TypeVar("T", bound=Inputs)

DEFAULT_MODEL = "hf:facebook/detr-resnet-50"
DEFAULT_ATTACK = "lgp"
_SPECS = "hf:NAME_OR_DIR, torchvision:NAME, mmdet:CONFIG, mmrotate:CONFIG, ultralytics:FILE or python:module.factory"
# What a command chooses by name, each with options of its own.
_GROUPS = {
    "model": f"{_SPECS}. Default: {DEFAULT_MODEL}.",
    "attack": "lgp, lgp-fast, worst-case, a baseline such as pgd-cls or dag, noise, none, or a class path. Repeatable.",
    "source": "A detector to make images on, as SPEC or SPEC@CHECKPOINT. Repeatable.",
    "target": "A detector to score them on. Repeatable. Unset: the sources.",
}
_EPILOG = (
    "--attack.NAME VALUE sets an option of the attack (list them with --attack.help), and --model.NAME VALUE one "
    "of the model's adapter. Exit status: 0 when done, 2 on any error."
)


@dataclass(frozen=True)
class Choice:
    """A model or an attack, with its own options. ``label`` names its folder."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    label: str | None = None


@dataclass(frozen=True)
class Group:
    """What was given for ``--attack``, say, and the options that were set for all of them."""

    choices: tuple[Choice, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)

    def each(self) -> list[Choice]:
        return [replace(choice, options=choice.options | self.options) for choice in self.choices]


@dataclass(frozen=True)
class Request(Generic[T]):
    """``options.budget`` is unset, as there may be several."""

    groups: dict[str, Group]
    budgets: list[str]
    options: T

    @property
    def model(self) -> Choice:
        model, *others = self.groups["model"].each()
        if others:
            raise InputError("this command takes one model")
        return model


class Flags(argparse.ArgumentParser):
    """Raises one message, without the usage."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


class _Converter(jsonargparse.ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message)


def parse(
    command: str,
    description: str,
    words: Sequence[str],
    kind: type[T],
    defaults: Mapping[str, str | None],
    ignored: Container[str] = (),
) -> Request[T]:
    """Read a command's arguments: the fields of ``kind``, and the groups in ``defaults``. Flags win over files.

    Files may also hold the ``ignored`` options, which are another command's.
    """
    words, dotted = _split_dotted(words, list(defaults))
    given = vars(_flags(command, description, kind, defaults).parse_args(words))
    layers = [(f"config {name}: ", read_config(name)) for name in given.pop("config", [])]

    values: dict[str, Any] = {}
    budgets: list[str] = []
    groups = {name: Group((Choice(default),) if default else ()) for name, default in defaults.items()}
    for origin, layer in (*layers, ("", given | dotted)):
        layer = {name: value for name, value in _with_underscores(layer).items() if name.split(".")[0] not in ignored}
        try:
            for name in groups:
                groups[name] = _without(groups[name], layer.keys() & MODEL_OPTIONS)
                own = {key.partition(".")[2]: layer.pop(key) for key in list(layer) if key.startswith(f"{name}.")}
                groups[name] = _merged(groups[name], layer.pop(name, None), own)
            budgets = _listed(layer.pop("budget")) if "budget" in layer else budgets
            values |= checked(kind, layer, "--")
        except InputError as error:
            raise InputError(f"{origin}{error}") from error
    return Request(groups, list(dict.fromkeys(budgets)), kind(**values))


def checked(owner: type, values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Convert values to the types of a dataclass's fields, or say which one is wrong."""
    hints = get_type_hints(owner)
    known = {each.name: each for each in fields(owner)}
    result = {}
    for name, value in values.items():
        shown = flag(name) if prefix == "--" else prefix + name
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}"
            raise InputError(f"there is no option {shown}. {hint}")
        if value is None and known[name].default is not None and NoneType not in get_args(hints[name]):
            raise InputError(f"{shown} needs a value")
        if value is not None and known[name].metadata.get("flag", {}).get("nargs") == "+":
            result[name] = _listed(value)
            continue
        converter = _Converter()
        converter.add_argument("--value", type=hints[name])
        try:
            result[name] = converter.parse_object({"value": value}).value
        except InputError as error:
            raise InputError(f"{shown} takes {inspect.formatannotation(hints[name])}, not {value!r}") from error
    return result


def _flags(command: str, description: str, kind: type, defaults: Mapping[str, str | None]) -> Flags:
    """Collects words only. Their types are checked as the files' are."""
    parser = Flags(
        prog=f"lgp-robust {command}",
        description=description,
        epilog=_EPILOG if "attack" in defaults else None,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--config", action="append", help="A YAML file of options, or a shipped recipe's name.")
    for name, default in defaults.items():
        text = _GROUPS[name] + (f" Default: {default}." if name == "attack" else "")
        action = "store" if name == "model" else "append"
        parser.add_argument(f"--{name}", action=action, metavar="NAME" if name == "attack" else "SPEC", help=text)
    for each in fields(kind):
        switch = {"nargs": "?", "const": True, "metavar": "BOOL"} if each.type is bool else {}
        text = each.metadata["help"] + (f" Default: {each.default}." if each.default else "")
        parser.add_argument(flag(each.name), help=text, **each.metadata["flag"] | switch)
    return parser


def _split_dotted(words: Sequence[str], groups: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Take out ``--attack.NAME VALUE`` and the like, whose names depend on the choice."""
    rest: list[str] = []
    dotted: dict[str, Any] = {}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        key, equals, value = word.partition("=")
        group, _, name = key.removeprefix("--").partition(".")
        if not key.startswith("--") or group not in groups or not name:
            rest.append(key.replace("_", "-") + equals + value if key.startswith("--") else word)
            continue
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        try:
            dotted[key.removeprefix("--")] = load_value(value)
        except yaml.YAMLError as error:
            raise InputError(f"cannot read the value of {key}: {value!r}") from error
    return rest, dotted


def _merged(earlier: Group, value: Any, dotted: Mapping[str, Any]) -> Group:
    """Options set for one model or attack are not carried over to another."""
    options = _with_underscores(value) if isinstance(value, dict) else {"name": value}
    given, label = options.pop("name", None), options.pop("label", None)
    choices = tuple(
        _choice(each, label) for each in (given if isinstance(given, list) else [given]) if given is not None
    )
    if not choices or choices == earlier.choices:
        return Group(earlier.choices, earlier.options | options | dict(dotted))
    return Group(choices, options | dict(dotted))


def _without(group: Group, names: Collection[str]) -> Group:
    """A later --checkpoint, say, wins over one that an earlier file gave to the model itself."""

    def rest(options: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in options.items() if name not in names}

    return Group(tuple(replace(each, options=rest(each.options)) for each in group.choices), rest(group.options))


def _choice(value: Any, label: object) -> Choice:
    options = _with_underscores(value) if isinstance(value, dict) else {"name": value}
    if len(names := _listed(options.pop("name", None))) != 1:
        raise InputError(f"each entry of a list needs one name, unlike {value}")
    label = options.pop("label", label)
    return Choice(names[0], options, None if label is None else str(label))


def _with_underscores(options: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in options.items()}


def _listed(value: Any) -> list[str]:
    if value is None:
        return []
    values = value if isinstance(value, list | tuple) else [value]
    if any(each is None or isinstance(each, bool | dict) for each in values):
        raise InputError(f"expected names, but YAML reads {value}; put words such as no, on and null in quotes")
    return [str(each) for each in values]
