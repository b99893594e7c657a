"""The result of a run, as ``evaluate`` returns it and ``results.json`` holds it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lgp_robust.metrics.average_precision import Precision
from lgp_robust.metrics.blinding import Tally
from lgp_robust.metrics.effort import MeanCost
from lgp_robust.metrics.matching import Rule
from lgp_robust.metrics.quality import Quality

SCHEMA_VERSION = 1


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

    def save(self, path: Path) -> None:
        """Write strict JSON, indented except for the images, which take a line each."""
        figures = {name: value for name, value in vars(self).items() if name != "per_image"}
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
        draft = path.with_name(f".{path.name}")
        draft.write_text(f'{head[:-2]},\n  "per_image": {{\n{rows}\n  }}\n}}\n', encoding="utf-8")
        draft.replace(path)
