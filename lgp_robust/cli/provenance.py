"""What a result says about how it came to be: its settings, its identity, and notes for its reader."""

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
from lgp_robust.results import Results
from lgp_robust.victims import Victim, custom
from lgp_robust.victims.tiled import TiledVictim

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


def notes(victim: Victim, dataset: Dataset, attack: Attack, results: Results) -> tuple[str, ...]:
    found = list(dataset.notes)
    if results.failures:
        found.append(f"INCOMPLETE: {len(results.failures)} images failed, and are in none of these figures")
    if results.labels == "model":
        found.append(
            f"the images have no labels, so the model's clean detections at score {results.threshold:g} or more "
            "stand in for them: clean mAP is near 1 by construction, and attacked mAP is agreement with them"
        )
    if attack.unrounded:
        found.append("images were scored UNROUNDED, as in the paper; no file can hold them, and rounding may undo them")
    if quality := results.settings["jpeg"]:
        found.append(f"clean and attacked images were scored after JPEG at quality {quality}; distortion is before it")
    if isinstance(victim, TiledVictim):
        found.append(f"images over {victim.whole_up_to} px were run in {victim.tile} px tiles, and scored whole")
    if crowded := _crowded(victim, dataset):
        found.append(
            f"{crowded} images have more objects than the detector's cap of {victim.max_detections} detections, "
            "so it cannot find them all even when clean; raise its cap, or use a smaller --tile"
        )
    if results.nothing_to_attack:
        found.append(f"{results.nothing_to_attack} images have no object to attack, and were scored as they are")
    if results.clean.objects and not results.clean.found:
        found.append(
            f"no object is found at score {results.threshold:g} even in the clean images, so these figures say "
            "little about robustness; check the weights, the class order and --threshold"
        )
    if results.quality.missing:
        lacking = ", ".join(f"{name} for {count}" for name, count in results.quality.missing.items())
        found.append(f"some images are too small or too flat for a quality figure: {lacking}")
    if results.quality.fid is not None and results.images < 2048:
        found.append("FID is biased upwards below 2,048 images, so compare it only between runs of one size")
    if attack.bound is None and attack.name != "none" and results.quality.changed:
        found.append("without --budget the distortion depends on the model, so mAP alone cannot rank two models")
    return tuple(found)


def _crowded(victim: Victim, dataset: Dataset) -> int:
    """How many images hold more objects, in one view of the detector, than it may report."""
    if victim.max_detections is None:
        return 0
    counts = (
        victim.most_objects_per_view(record.objects, record.size)
        if isinstance(victim, TiledVictim)
        else len(record.objects)
        for record in dataset.records
        if record.objects is not None and len(record.objects) > victim.max_detections
    )
    return sum(count > victim.max_detections for count in counts)
