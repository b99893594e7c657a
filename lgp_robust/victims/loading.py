"""From ``--model`` specs and frameworks' own model objects to victims.

Each adapter module offers ``load(name, source, **options)``, and ``wrap(model, source, **options)`` if its
framework has model objects. They are imported on first use, as the frameworks are optional or slow to import.
"""

import importlib
import inspect
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

from lgp_robust.collector import uncollected
from lgp_robust.errors import InputError
from lgp_robust.victims.base import Resize, Victim


@dataclass(frozen=True)
class Source:
    """What the user may say about a model of any framework.

    Attributes:
        checkpoint: A file of weights to use in place of the published ones.
        classes: Class names, where the weights carry none or the wrong ones.
        resize: ``model`` for the detector's own test-time resize, ``none`` for each image's native size.
        trust_checkpoint: Let the checkpoint run the code that it pickles.
    """

    checkpoint: Path | None = None
    classes: Sequence[str] | None = None
    resize: Resize = "model"
    trust_checkpoint: bool = False

    def __post_init__(self) -> None:
        if self.resize not in get_args(Resize):
            raise InputError(f"resize must be 'model' or 'none', not {self.resize!r}")


@dataclass(frozen=True)
class _Adapter:
    """``optional`` has the packages that it needs beyond the core, each with what ``pip install`` takes for it."""

    module: str
    package: str | None
    optional: Mapping[str, str] = field(default_factory=dict)


_OPENMMLAB = {"mmdet": '"lgp-robust[openmmlab]"', "mmcv": "--no-build-isolation onedl-mmcv==2.3.6"}
_ADAPTERS = {
    "hf": _Adapter("huggingface", "transformers"),
    "torchvision": _Adapter("torchvision", "torchvision"),
    "mmdet": _Adapter("openmmlab", "mmdet", _OPENMMLAB),
    "mmrotate": _Adapter("openmmlab", "mmrotate", _OPENMMLAB),
    "ultralytics": _Adapter("ultralytics", "ultralytics", {"ultralytics": '"lgp-robust[ultralytics]"'}),
    "python": _Adapter("custom", None),
}


@uncollected()
def load_victim(
    model: object,
    *,
    checkpoint: str | Path | None = None,
    classes: Sequence[str] | None = None,
    resize: Resize = "model",
    trust_checkpoint: bool = False,
    **options: Any,
) -> Victim:
    """Make a victim of a spec such as ``hf:facebook/detr-resnet-50``, or of a supported framework's model.

    ``options`` go to the framework's adapter. The other arguments are described in ``Source``.
    """
    source = Source(None if checkpoint is None else Path(checkpoint), classes, resize, trust_checkpoint)
    if not isinstance(model, str):
        return wrap(model, source, **options)
    prefix, _, name = model.partition(":")
    if prefix not in _ADAPTERS or not name:
        raise InputError(f"model {model!r} is not FRAMEWORK:NAME, with one of {', '.join(_ADAPTERS)} in front")
    return _call(_ADAPTERS[prefix], "load", name, source, options)


def wrap(model: object, source: Source, **options: Any) -> Victim:
    """Give a model object the adapter of the framework that its class comes from."""
    if source.checkpoint is not None:
        raise InputError("a model object brings its own weights; give a checkpoint only with a model spec")
    if isinstance(model, Victim):
        if options or source.classes is not None or (source.resize == "none" and model.resizes):
            raise InputError("a Victim is used as it is: set its classes, resize and options when you build it")
        return model
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    for adapter in _ADAPTERS.values():
        if adapter.package in packages:
            return _call(adapter, "wrap", model, source, options)
    raise InputError(
        f"no adapter knows {type(model).__name__}. Wrap it in a subclass of lgp_robust.Victim, "
        "as docs/custom-victims.md shows."
    )


def _call(adapter: _Adapter, verb: str, model: object, source: Source, options: dict[str, Any]) -> Victim:
    try:
        make: Callable[..., Victim] = getattr(importlib.import_module(f"{__package__}.{adapter.module}"), verb)
    except ImportError as error:
        # Only what is absent: the extra would overwrite another release of mmdet.
        if absent := [name for name in adapter.optional if find_spec(name) is None]:
            commands = "".join(
                f"\n  {shlex.quote(sys.executable)} -m pip install {adapter.optional[n]}" for n in absent
            )
            raise InputError(f"this model needs {' and '.join(absent)}. To install, run:{commands}") from error
        raise InputError(f"the {adapter.module} adapter cannot import its framework: {error}") from error
    try:
        inspect.signature(make).bind(model, source, **options)
    except TypeError as error:
        raise InputError(f"the {adapter.module} adapter {error}") from error
    return make(model, source, **options)
