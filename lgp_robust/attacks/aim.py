"""Which of an image's objects to attack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lgp_robust.boxes.base import rotate
from lgp_robust.data.classes import labels_named
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects


@dataclass(frozen=True)
class Aim:
    """The objects of some classes, and those under some points.

    Attributes:
        classes: Names among the victim's classes.
        points: By image name, ``(x, y)`` pixels. Each picks the smallest object whose box holds it.
    """

    classes: Sequence[str] = ()
    points: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.classes, str) or not (self.classes or any(self.points.values())):
            raise InputError("an aim needs a list of classes, or some points")

    def chosen(self, objects: Objects, classes: Sequence[str], name: str | None = None) -> Tensor:
        """``[N]``, true for the objects to attack in the image of this name."""
        chosen = torch.isin(objects.labels, objects.labels.new_tensor(labels_named(self.classes, classes)))
        box_type, boxes = objects.box_type, objects.boxes
        for point in self.points.get(name or "", ()):
            offsets = rotate(boxes.new_tensor(point) - box_type.centres(boxes), -box_type.angles(boxes))
            holds = (offsets.abs() <= box_type.sizes(boxes) / 2).all(1) & ~objects.ignored
            if not holds.any():
                raise InputError(f"{name}: no object lies at {tuple(point)}")
            chosen[box_type.areas(boxes).masked_fill(~holds, torch.inf).argmin()] = True
        return chosen & ~objects.ignored
