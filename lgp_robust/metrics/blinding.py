"""What a deployed detector would show: objects found and hidden, and detections invented, at one threshold."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

from lgp_robust.errors import InputError
from lgp_robust.metrics.base import PerImageMetric, names_for, share
from lgp_robust.structures import MATCH_IOU, Detections, Objects, Target

_GRAZING_IOU = 0.1


@dataclass(frozen=True)
class Tally:
    """Counts for one image, or summed over images. "Confident" means at the operating threshold or above.

    Attributes:
        objects: Objects, without crowds and difficult ones.
        found: Objects with a confident detection of their class at IoU 0.5.
        boxed: Objects with a confident detection of any class at IoU 0.5.
        detections: Confident detections.
        judged: Those of a class that the data labels.
        invented: Judged detections with no object of their class at IoU 0.5, and not inside a crowd.
        n75: Pairs of any final detection and an object with IoU over 0.75 (the paper's N75).
    """

    objects: int = 0
    found: int = 0
    boxed: int = 0
    detections: int = 0
    judged: int = 0
    invented: int = 0
    n75: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(first + second for first, second in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Comparison:
    """Clean and attacked counts, and how many of the objects found when clean were no longer found.

    Attributes:
        relabelled: Hidden objects that have a confident detection of another class.
        moved: Other hidden objects that a stray confident detection of their class still overlaps.
        spared: Objects that were not chosen for attack.
        spared_found: Those of them that were found when clean.
        spared_hidden: Those that were hidden all the same.
    """

    clean: Tally
    adversarial: Tally
    hidden: int
    relabelled: int = 0
    moved: int = 0
    spared: int = 0
    spared_found: int = 0
    spared_hidden: int = 0

    @property
    def hidden_share(self) -> float | None:
        return share(self.hidden, self.clean.found)


def tally(detections: Detections, objects: Objects, threshold: float, scored: Tensor | None) -> tuple[Tally, Tensor]:
    """One image's counts, and ``[3, N]``: whether each object was found, boxed, and grazed by a stray of its class.

    ``scored`` lists the labels that the data has.
    """
    detections, objects = detections.to("cpu"), objects.to("cpu")
    box_type, counted = objects.box_type, ~objects.ignored
    rows, columns, ious = box_type.overlaps(detections.boxes, objects.boxes)
    confident = detections.scores >= threshold
    alike = detections.labels[rows] == objects.labels[columns]
    covers = confident[rows] & (ious >= MATCH_IOU)

    def marked(like: Tensor, positions: Tensor) -> Tensor:
        return torch.zeros_like(like).index_fill_(0, positions, True)

    found = marked(counted, columns[covers & alike]) & counted
    pairs = detections.boxes[rows], objects.boxes[columns]
    in_crowd = objects.ignored[columns] & (box_type.intersection(*pairs) >= MATCH_IOU * box_type.areas(pairs[0]))
    judged = confident if scored is None else confident & torch.isin(detections.labels, scored)
    boxed = marked(counted, columns[covers]) & counted
    stray = confident & ~marked(confident, rows[alike & (covers | in_crowd)])
    grazed = marked(counted, columns[stray[rows] & alike & (ious > _GRAZING_IOU)])
    counts = (
        counted,
        found,
        boxed,
        confident,
        judged,
        judged & stray,
        (ious > 0.75) & counted[columns],
    )
    return Tally(*(int(each.sum()) for each in counts)), torch.stack([found, boxed, grazed])


def compare(
    clean: Detections,
    adversarial: Detections,
    objects: Objects,
    threshold: float,
    scored: Tensor | None,
    chosen: Tensor | None = None,
) -> Comparison:
    """One image. ``chosen`` marks the objects that were attacked, where that was not all."""
    before, (was_found, _, _) = tally(clean, objects, threshold, scored)
    after, (found, boxed, grazed) = tally(adversarial, objects, threshold, scored)
    hidden = was_found & ~found
    spared = torch.zeros_like(found) if chosen is None else ~(chosen | objects.ignored)
    marks = hidden, hidden & boxed, hidden & ~boxed & grazed, spared, spared & was_found, spared & hidden
    return Comparison(before, after, *(int(each.sum()) for each in marks))


def total(images: Iterable[Comparison]) -> Comparison:
    sums = vars(Comparison(Tally(), Tally(), 0))
    for image in images:
        sums = {name: value + getattr(image, name) for name, value in sums.items()}
    return Comparison(**sums)


def check_threshold(threshold: float) -> None:
    if not 0 < threshold < 1:
        raise InputError(f"the operating threshold is a score between 0 and 1, not {threshold}")


class Blinding(PerImageMetric[Comparison]):
    """Objects hidden and detections invented by an attack.

    Args:
        threshold: The score at which the deployed detector reports a detection.
        scored: The labels that the data has at all. Detections of others cannot be called invented.
    """

    def __init__(self, threshold: float = 0.5, scored: Sequence[int] | None = None) -> None:
        super().__init__()
        check_threshold(threshold)
        self.threshold = threshold
        self.scored = None if scored is None else torch.tensor(scored, dtype=torch.long)

    def update(
        self,
        clean: Sequence[Detections],
        adversarial: Sequence[Detections],
        targets: Sequence[Target],
        names: Sequence[str] | None = None,
    ) -> None:
        for before, after, target, name in zip(clean, adversarial, targets, names_for(targets, names), strict=True):
            self.keep(name, compare(before, after, Objects.parse(target), self.threshold, self.scored))

    def summary(self) -> Comparison:
        return total(self.records().values())
