"""From command-line words and YAML files to a request."""

import argparse
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn, get_type_hints

import jsonargparse
import yaml

from lgp_robust.cli.options import Options, flag
from lgp_robust.errors import InputError

DEFAULT_MODEL = "hf:facebook/detr-resnet-50"
DEFAULT_ATTACK = "lgp"
_EPILOG = (
    "--attack.NAME VALUE sets an option of the attack (list them with --attack.help), and --model.NAME VALUE one "
    "of the model's adapter. Exit status: 0 when done, 2 on any error."
)


@dataclass(frozen=True)
class Choice:
    """The value of ``--model`` or ``--attack``, with its ``--model.*`` or ``--attack.*`` options."""

    names: list[str]
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    """``options.budget`` is unset: there may be several, and each makes a run with each attack."""

    model: Choice
    attack: Choice
    budgets: list[str]
    options: Options


class Parser(jsonargparse.ArgumentParser):
    """Raises one message, without the usage."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(message)


def parse(command: str, description: str, words: Sequence[str], only: Sequence[str] | None = None) -> Request:
    """Read a command's arguments, which offer all of ``Options`` or ``only`` some. Flags win over files."""
    words, dotted = _split_dotted(words)
    flags = _flags(command, description, only)
    given = vars(flags.parse_args(words))

    values: dict[str, Any] = {}
    choices = {"model": Choice([DEFAULT_MODEL]), "attack": Choice([DEFAULT_ATTACK])}
    for layer in (*map(read_config, given.pop("config", [])), given):
        layer = {name.replace("-", "_"): value for name, value in layer.items()}
        for name in choices:
            choices[name] = _merged(choices[name], layer.pop(name, None), name)
        values |= layer
    model, attack = (Choice(choice.names, choice.options | dotted[name]) for name, choice in choices.items())

    budgets = _listed(values.pop("budget", None))
    if values.get("classes") is not None:
        values["classes"] = _listed(values["classes"])
    return Request(model, attack, budgets, Options(**checked(Options, values, "--")))


def checked(owner: type, values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Convert values to the types of a dataclass's fields, or say which one is wrong."""
    hints = get_type_hints(owner)
    types = {each.name: hints[each.name] for each in fields(owner)}
    result = {}
    for name, value in values.items():
        shown = flag(name) if prefix == "--" else prefix + name
        if name not in types:
            raise InputError(f"there is no option {shown}. Choose from: {', '.join(types)}")
        parser = Parser()
        parser.add_argument("--value", type=types[name])
        try:
            result[name] = parser.parse_object({"value": value}).value
        except InputError as error:
            raise InputError(f"{shown} takes {inspect.formatannotation(types[name])}, not {value!r}") from error
    return result


def read_config(name: str) -> dict[str, Any]:
    """A YAML file, or a recipe that ships with the package."""
    recipes = {
        each.name.removesuffix(".yaml"): each
        for each in resources.files("lgp_robust.configs").iterdir()
        if each.name.endswith(".yaml")
    }
    source = Path(name) if Path(name).is_file() else recipes.get(name)
    if source is None:
        raise InputError(f"config {name} is not a file, nor one of the recipes: {', '.join(sorted(recipes))}")
    try:
        content = yaml.safe_load(source.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"config {name} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"config {name} must hold `option: value` lines")
    config: dict[str, Any] = {}
    # `attack.steps: 10`, as typed on the command line, means the same as the nested form.
    for key, value in sorted(content.items(), key=lambda item: str(item[0])):
        group, _, option = str(key).partition(".")
        if option and group in ("model", "attack"):
            whole = config.get(group) or {}
            config[group] = (whole if isinstance(whole, dict) else {"name": whole}) | {option: value}
        else:
            config[str(key)] = value
    return config


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _flags(command: str, description: str, only: Sequence[str] | None) -> argparse.ArgumentParser:
    """Collects words only. Their types are checked once they are merged with the files'."""
    parser = _Flags(
        prog=f"lgp-robust {command}",
        description=description,
        epilog=_EPILOG if only is None else None,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--config", action="append", help="A YAML file of options, or a shipped recipe's name.")
    parser.add_argument(
        "--model",
        metavar="SPEC",
        help="hf:NAME_OR_DIR, torchvision:NAME, mmdet:CONFIG, mmrotate:CONFIG, ultralytics:FILE or "
        f"python:module.factory. Default: {DEFAULT_MODEL}.",
    )
    if only is None:
        parser.add_argument(
            "--attack",
            action="append",
            metavar="NAME",
            help=f"lgp, lgp-fast, noise, none or a class path. Repeat it to run several. Default: {DEFAULT_ATTACK}.",
        )
    special: dict[str, dict[str, Any]] = {
        "budget": {"action": "append"},
        "classes": {"nargs": "+"},
        "fid": {"nargs": "?", "const": "piq"},
    }
    for option in fields(Options):
        if only is None or option.name in only:
            switch = {"nargs": "?", "const": True, "metavar": "BOOL"} if option.type is bool else {}
            default = f" Default: {option.default}." if option.default else ""
            parser.add_argument(
                flag(option.name), help=option.metadata["help"] + default, **special.get(option.name, switch)
            )
    return parser


def _split_dotted(words: Sequence[str]) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """Take out ``--attack.NAME VALUE`` and ``--model.NAME VALUE``, whose names depend on the choice."""
    rest: list[str] = []
    dotted: dict[str, dict[str, Any]] = {"attack": {}, "model": {}}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        key, equals, value = word.partition("=")
        group, _, name = key.removeprefix("--").partition(".")
        if not key.startswith("--") or group not in dotted or not name:
            rest.append(key.replace("_", "-") + equals + value if key.startswith("--") else word)
            continue
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        try:
            dotted[group][name.replace("-", "_")] = jsonargparse.get_loader("yaml")(value)
        except yaml.YAMLError as error:
            raise InputError(f"cannot read the value of {key}: {value!r}") from error
    return rest, dotted


def _merged(earlier: Choice, value: Any, what: str) -> Choice:
    """Options set for one model or attack are not carried over to another."""
    if value is None:
        return earlier
    options = (
        {str(key).replace("-", "_"): each for key, each in value.items()}
        if isinstance(value, dict)
        else {"name": value}
    )
    names = _listed(options.pop("name", None)) or earlier.names
    if what == "model" and len(names) > 1:
        raise InputError("a run takes one model")
    return Choice(names, (earlier.options if names == earlier.names else {}) | options)


def _listed(value: Any) -> list[str]:
    if value is None:
        return []
    values = value if isinstance(value, list) else [value]
    if any(each is None or isinstance(each, bool | dict) for each in values):
        raise InputError(f"expected names, but YAML reads {value}; put words such as no, on and null in quotes")
    return [str(each) for each in values]
