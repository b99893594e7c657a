"""The values that pass between the parts: labels, detections and batches."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from lgp_robust.boxes import BoxType, box_type_of
from lgp_robust.errors import InputError

# The overlap from which a detection counts as being on an object.
MATCH_IOU = 0.5


@dataclass(frozen=True)
class Objects:
    """The labelled objects of one image.

    Attributes:
        boxes: ``[N, 4]`` or ``[N, 5]``, in the image's own pixels.
        labels: ``[N]`` indices into the victim's classes.
        ignored: ``[N]``, true for crowds and difficult objects, which are neither scored nor attacked.
        areas: ``[N]`` square pixels, for AP by size. COCO gives the mask's area, not the box's.
    """

    boxes: Tensor
    labels: Tensor
    ignored: Tensor
    areas: Tensor

    @classmethod
    def of(cls, boxes: Tensor, labels: Tensor, ignored: Tensor | None = None, areas: Tensor | None = None) -> Self:
        """Objects where, unless given, none is ignored and each has its box's area."""
        # A plain tensor, because torchvision's BoundingBoxes would carry its subclass into every result.
        boxes = boxes.as_subclass(Tensor).float()
        if not boxes.numel() and boxes.ndim < 2:
            boxes = boxes.reshape(0, 4)
        box_type = box_type_of(boxes)
        if boxes.ndim != 2 or labels.shape != boxes.shape[:1]:
            raise InputError(
                f"expected one label per box, got boxes {tuple(boxes.shape)} and labels {tuple(labels.shape)}"
            )
        return cls(
            boxes,
            labels.long(),
            torch.zeros_like(labels, dtype=torch.bool) if ignored is None else ignored.bool(),
            box_type.areas(boxes) if areas is None else areas.float(),
        )

    @classmethod
    def parse(cls, target: "Target") -> "Objects":
        """Accept torchvision's form too: ``boxes``, ``labels`` and optionally ``iscrowd`` and ``area``."""
        if isinstance(target, Objects):
            return target
        if not isinstance(target, Mapping) or not {"boxes", "labels"} <= target.keys():
            raise InputError(f"a target must be Objects or a dict with 'boxes' and 'labels', not {target!r:.80}")
        return cls.of(target["boxes"], target["labels"], target.get("iscrowd"), target.get("area"))

    @property
    def box_type(self) -> BoxType:
        return box_type_of(self.boxes)

    def counted(self) -> "Objects":
        """Those that are not ignored."""
        return self[~self.ignored]

    def to(self, device: torch.device | str) -> "Objects":
        return Objects(*(part.to(device) for part in (self.boxes, self.labels, self.ignored, self.areas)))

    def __getitem__(self, rows: Tensor | slice) -> "Objects":
        return Objects(self.boxes[rows], self.labels[rows], self.ignored[rows], self.areas[rows])

    def __len__(self) -> int:
        return len(self.labels)


Target = Objects | Mapping[str, Tensor]


@dataclass(frozen=True)
class Detections:
    """A detector's final output for one image: ``[N, 4 or 5]`` boxes, ``[N]`` scores and ``[N]`` labels."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor

    def confident(self, threshold: float) -> "Detections":
        return self[self.scores >= threshold]

    def to(self, device: torch.device | str) -> "Detections":
        return Detections(self.boxes.to(device), self.scores.to(device), self.labels.to(device))

    def __getitem__(self, rows: Tensor | slice) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Cost:
    """What attacking one image took.

    Attributes:
        seconds: Wall time; images attacked together share theirs in proportion to their passes.
        passes: Calls of the detector, with or without a gradient.
        targets: Candidates chosen for attack at the start (the paper's N_T).
        improving: Whether the attack ran out of steps while it was still gaining.
    """

    seconds: float = 0.0
    passes: int = 0
    targets: int = 0
    improving: bool = False


@dataclass
class Sample:
    """One image on its way through a run. Mutable, because Lightning callbacks can only change it in place.

    Attributes:
        name: Unique in its data set: the file's path below the image folder, with ``/`` separators.
        image: RGB, ``[3, H, W]``, 0..1. The attack callback replaces it with the adversarial image.
        objects: The labels, or None where the data has none.
        model_labelled: Whether ``objects`` are confident clean detections, standing in for labels.
        clean: The original image, once ``image`` has been replaced.
        clean_detections: The detections on the original image, where they were needed before the attack.
        chosen: ``[N]``, true for the objects to attack, where that is not all of them.
        start: An adversarial image made earlier, which the attack goes on from.
        unrounded: Whether ``image`` is to be scored without rounding it to 8 bits.
        cost: Set by the attack callback.
        failure: Why the image could not be attacked or scored. A sample that has one is in no figure.
    """

    name: str
    image: Tensor
    objects: Objects | None
    model_labelled: bool = False
    clean: Tensor | None = None
    clean_detections: Detections | None = None
    cost: Cost = field(default_factory=Cost)
    failure: str | None = None
    chosen: Tensor | None = None
    start: Tensor | None = None
    unrounded: bool = False


class Batch:
    """Samples of any sizes. Not a dataclass or a list, so that Lightning moves it by calling ``to``."""

    def __init__(self, samples: list[Sample]) -> None:
        self.samples = samples

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        for sample in self.samples:
            sample.image = sample.image.to(device, non_blocking=non_blocking)
            sample.objects = None if sample.objects is None else sample.objects.to(device)
        return self

    def __len__(self) -> int:
        return len(self.samples)


def require_image(image: Tensor) -> None:
    """Refuse anything but one floating-point RGB image, channels first."""
    if image.ndim != 3 or len(image) != 3 or not image.is_floating_point():
        raise InputError(f"images must be floating-point RGB [3, H, W] in 0..1, not {image.dtype} {list(image.shape)}")


def to_bytes(image: Tensor) -> Tensor:
    """The 8-bit image that a 0..1 image is saved as."""
    return (image.detach() * 255).round_().clamp_(0, 255).to(torch.uint8)


def from_bytes(image: Tensor) -> Tensor:
    """An 8-bit image as 0..1."""
    return image.float() / 255


def hashed_pixels(image: Tensor) -> "hashlib._Hash":
    """A hash of an 8-bit image's shape and values."""
    digest = hashlib.sha256(str(list(image.shape)).encode())
    digest.update(image.cpu().contiguous().numpy().data)
    return digest


def as_float(image: Tensor) -> Tensor:
    """An image that is 8-bit or already in 0..1, as 0..1."""
    return image if image.is_floating_point() else from_bytes(image)
