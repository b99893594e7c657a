"""What a result says about how it came to be: its settings and its identity."""

import hashlib
import inspect
import json
import sys
import zlib
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from lgp_robust.attacks import Attack
from lgp_robust.cli.options import Common
from lgp_robust.data import Dataset
from lgp_robust.victims import Victim, custom

# Beside the weights, pixels, labels and attack, only these can move a figure.
_DECISIVE = (
    *("attack", "budget", "seed", "region", "unrounded", "only_classes", "only_objects"),
    *("resize", "tile", "tile_overlap", "jpeg", "threshold", "ap_rule", "max_detections", "fid"),
)


def config(model: object, model_options: Mapping[str, Any], options: Common) -> dict[str, Any]:
    """The options that repeat a run from any working directory, into a folder of its own. The attack is not in it."""
    values = {name: value for name, value in vars(options).items() if name != "out"}
    plain: dict[str, Any] = json.loads(json.dumps(values, default=_plain))
    return {"model": {"name": _model_name(model), **model_options}, "attack": None, **plain}


def _plain(value: object) -> str | None:
    """An object such as a logger cannot be written down."""
    return str(value.absolute()) if isinstance(value, Path) else None


def _model_name(model: object) -> str:
    if not isinstance(model, str):
        return type(model).__name__
    prefix, _, name = model.partition(":")
    return f"{prefix}:{Path(name).absolute()}" if Path(name.partition(":")[0]).exists() else model


def fingerprint(victim: Victim, model_options: Mapping[str, Any]) -> str:
    """A hash of the weights, and of whatever else decides the detections."""
    described = [model_options, victim.classes, victim.min_score, victim.max_detections, repr(victim.configuration())]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for weight in victim.state_dict().values():
        if isinstance(weight, torch.Tensor):
            digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def identity(model: str, attack: Attack, settings: Mapping[str, Any], digests: Iterable[str]) -> str:
    """Equal for runs that measure the same thing: no path, batch size or device count is in it."""
    return hashed(model, [settings[name] for name in _DECISIVE], attack.version, sorted(digests))


def labels(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for objects in filter(None, (record.objects for record in dataset.records)):
        for part in vars(objects).values():
            digest.update(part.numpy().tobytes())
    return digest.hexdigest()


def code(spec: object, *objects: object) -> str:
    """A hash of this package's version and of the files that define these objects' classes, or a spec's factory.

    A run does not go on from images that were made before its detector's or its attack's code was changed.
    """
    modules = {sys.modules.get(type(each).__module__) for each in objects}
    if isinstance(spec, str) and spec.startswith("python:"):
        modules.add(inspect.getmodule(custom.find(spec.removeprefix("python:"))))
    files = sorted({Path(file) for module in modules if (file := getattr(module, "__file__", None))})
    return hashed(metadata.version("lgp-robust"), [zlib.crc32(file.read_bytes()) for file in files if file.is_file()])


def hashed(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
