"""The result of a run, as ``evaluate`` returns it and ``results.json`` holds it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lgp_robust.analysis.stored import SCHEMA_VERSION
from lgp_robust.metrics.average_precision import Precision
from lgp_robust.metrics.blinding import Tally
from lgp_robust.metrics.effort import MeanCost
from lgp_robust.metrics.matching import Rule
from lgp_robust.metrics.quality import Quality
from lgp_robust.writing import write_text


@dataclass(frozen=True)
class Accuracy(Tally, Precision):
    """How well the detector did on one version of the images: its average precisions and its counts.

    Attributes:
        boxed_share: Of the objects, those that have a confident detection of any class.
        invented_share: Of the confident detections of labelled classes, those that match no object.
    """

    boxed_share: float | None = None
    invented_share: float | None = None


@dataclass(frozen=True)
class Fates:
    """What became of the objects that were found in the clean images."""

    kept: int
    vanished: int
    moved: int
    relabelled: int


@dataclass(frozen=True)
class Group:
    """Some objects, how many were found when clean, and how many of those were hidden."""

    objects: int
    found: int
    hidden: int


@dataclass(frozen=True)
class Control:
    """The objects that were chosen for attack, and the others."""

    chosen: Group
    others: Group


@dataclass(frozen=True)
class Member:
    """One attack of ``worst-case``: its own figures if it ran on all images, and on how many it ran and was kept."""

    map50: float | None
    map: float | None
    images: int
    chosen: int


@dataclass(frozen=True)
class Results:
    """Every figure of a run. Shares and average precisions lie in 0..1; a figure that does not exist is None.

    Attributes:
        hidden_share: Of the objects found in the clean images, those no longer found under attack.
        ap_rule: ``coco`` (101 recalls) or ``dota`` (11 recalls).
        threshold: The operating threshold behind the counts.
        labels: ``data``, or ``model`` where confident clean detections stood in for labels.
        images: How many images the figures cover.
        nothing_to_attack: How many of them have no object, and were scored as they are.
        failures: The cause for each image that could not be attacked or scored. These are in no figure.
        classes: The names behind the labels in ``per_image``.
        per_image: Each image's figures and matches, by name; docs/results.md describes them.
        identity: A hash of the weights, pixels, labels and settings, and of the attack's version.
        notes: What a reader must know to interpret the figures.
        attack_version: Raised whenever the same settings would give other images.
        control: Where only some objects were attacked.
        members: For ``worst-case``, by name.
        warnings: Signs that the attack may be weak, by kind.
        gallery: Pictures and outlines of a few images, by name. They are not in ``results.json``.
    """

    clean: Accuracy
    adversarial: Accuracy
    hidden_share: float | None
    quality: Quality
    cost: MeanCost
    ap_rule: Rule
    threshold: float
    labels: str
    images: int
    nothing_to_attack: int
    failures: dict[str, str]
    classes: tuple[str, ...] = field(repr=False)
    per_image: dict[str, dict[str, Any]] = field(repr=False)
    identity: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    attack_version: int = 1
    fates: Fates | None = None
    control: Control | None = None
    members: dict[str, Member] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    gallery: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)

    def headline(self) -> dict[str, float]:
        """The main figures that exist, named for a logger."""
        figures = {
            f"{part}/{name}": getattr(getattr(self, part), name)
            for part in ("clean", "adversarial")
            for name in ("map", "map50")
        } | {"hidden_share": self.hidden_share, "psnr": self.quality.psnr}
        return {name: value for name, value in figures.items() if value is not None}

    def to_json(self) -> str:
        """Strict JSON, indented except for the images, which take a line each."""
        figures = {name: value for name, value in vars(self).items() if name not in ("per_image", "gallery")}
        head = json.dumps(
            {"schema_version": SCHEMA_VERSION, "complete": not self.failures, **figures},
            default=asdict,
            indent=2,
            allow_nan=False,
        )
        rows = ",\n".join(
            f"    {json.dumps(name)}: {json.dumps(row, allow_nan=False, separators=(',', ':'))}"
            for name, row in self.per_image.items()
        )
        return f'{head[:-2]},\n  "per_image": {{\n{rows}\n  }}\n}}\n'

    def save(self, path: str | Path) -> None:
        write_text(Path(path), self.to_json())
