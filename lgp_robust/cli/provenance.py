"""What a result says about how it came to be: its settings, its identity, and notes for its reader."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lgp_robust.attacks import Attack
from lgp_robust.cli.options import Options
from lgp_robust.cli.parts import attack_name
from lgp_robust.data import Dataset
from lgp_robust.results import Results
from lgp_robust.victims import Victim
from lgp_robust.victims.tiled import TiledVictim

# Beside the weights, pixels, labels and attack, only these can move a figure.
_DECISIVE = (
    "budget",
    "seed",
    "resize",
    "tile",
    "tile_overlap",
    "threshold",
    "ap_rule",
    "max_detections",
    "fid",
)


def config(model: object, model_options: Mapping[str, Any], attack: Attack, options: Options) -> dict[str, Any]:
    """The options that repeat the run from any working directory, into a folder of its own."""
    settings = attack.settings()
    shared = {name: settings.pop(name) for name in ("budget", "seed")}
    values = {
        name: str(value.absolute()) if isinstance(value, Path) else value
        for name, value in vars(options).items()
        if name != "out"
    }
    return {
        "model": {"name": _model_name(model), **model_options},
        "attack": {"name": attack_name(attack), **settings},
        **values | shared,
    }


def _model_name(model: object) -> str:
    if not isinstance(model, str):
        return type(model).__name__
    prefix, _, name = model.partition(":")
    return f"{prefix}:{Path(name).absolute()}" if Path(name.partition(":")[0]).exists() else model


def identity(victim: Victim, attack: Attack, settings: Mapping[str, Any], results: Results) -> str:
    """Equal for runs that measure the same thing: no path, batch size or device count is in it."""
    model_options = {name: value for name, value in settings["model"].items() if name != "name"}
    described = [
        [settings[name] for name in _DECISIVE],
        settings["attack"],
        attack.version,
        model_options,
        [victim.classes, victim.min_score, victim.max_detections, repr(victim.configuration())],
        sorted(image["digest"] for image in results.per_image.values()),
    ]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for weight in victim.state_dict().values():
        if isinstance(weight, torch.Tensor):
            digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def notes(victim: Victim, dataset: Dataset, attack: Attack, results: Results) -> tuple[str, ...]:
    found = list(dataset.notes)
    if results.failures:
        found.append(f"INCOMPLETE: {len(results.failures)} images failed, and are in none of these figures")
    if results.labels == "model":
        found.append(
            f"the images have no labels, so the model's clean detections at score {results.threshold:g} or more "
            "stand in for them: clean mAP is near 1 by construction, and attacked mAP is agreement with them"
        )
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
    if attack.bound is None and results.quality.changed:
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
