"""Random crops, turns and mirrors, as one rigid motion that moves the pixels and the boxes alike."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.boxes.base import rotate
from lgp_robust.structures import Objects

Turn = Literal["none", "quarter", "any"]

# The rest of the crops fall anywhere, so that the detector sees background too.
_AROUND_OBJECTS = 0.85
# An object with less of it in view is left out.
_LEAST_VISIBLE = 0.5


@dataclass(frozen=True)
class Augmentation:
    """``crop`` is the side of a square, or None for the whole image. Whatever lies outside the image is black.

    Turning by ``any`` angle is for rotated boxes only.
    """

    crop: int | None = None
    turn: Turn = "none"
    flip: bool = True

    def __call__(self, image: Tensor, objects: Objects, random: np.random.Generator) -> tuple[Tensor, Objects]:
        """From an 8-bit ``[3, H, W]`` image to another, with the objects that it shows."""
        quarters = {"none": 0.0, "quarter": float(random.integers(4)), "any": random.uniform(0, 4)}[self.turn]
        angle = torch.tensor(quarters * math.pi / 2, dtype=torch.float64)
        mirror = torch.tensor([-1.0 if self.flip and random.random() < 0.5 else 1.0, 1.0], dtype=torch.float64)
        whole = torch.tensor([image.shape[2], image.shape[1]], dtype=torch.float64)
        if self.crop is None:
            size, centre = whole.flip(0) if round(quarters) % 2 else whole, whole / 2
        else:
            size = torch.full_like(whole, self.crop)
            centre = self._centre(whole, objects.counted(), random)

        corners = rotate(objects.box_type.corners(objects.boxes.double()) - centre, -angle) * mirror + size / 2
        return _resampled(image, centre, angle, mirror, size), _in_view(objects, corners, size)

    def _centre(self, whole: Tensor, objects: Objects, random: np.random.Generator) -> Tensor:
        """On the pixel grid, so that a crop that is not turned freely keeps its exact values."""
        assert self.crop is not None
        half, anywhere = self.crop / 2, torch.from_numpy(random.random(2))
        if len(objects) and random.random() < _AROUND_OBJECTS:
            # A class first, or a car park would crowd out the one roundabout beside it.
            alike = objects[objects.labels == random.choice(objects.labels.unique().numpy())]
            centre = alike.box_type.centres(alike.boxes[random.integers(len(alike))]) + (anywhere - 0.5) * half * 1.4
        else:
            centre = anywhere * whole
        return (centre - half).minimum(whole - self.crop).clamp(min=0).round() + half


def _resampled(image: Tensor, centre: Tensor, angle: Tensor, mirror: Tensor, size: Tensor) -> Tensor:
    # Only the part within reach is converted, as a scene can be a hundred times the crop.
    left, top = corner = (centre - size.norm() / 2 - 1).floor().clamp(min=0).long()
    right, bottom = (centre + size.norm() / 2 + 1).ceil().long()
    part = image[None, :, top:bottom, left:right].float()
    extent = torch.tensor([part.shape[3], part.shape[2]])
    axes = rotate(torch.diag(size * mirror), angle) / extent
    affine = torch.cat([axes.T, ((centre - corner) / extent * 2 - 1)[:, None]], dim=1)
    grid = F.affine_grid(affine[None].float(), [1, 3, int(size[1]), int(size[0])], align_corners=False)
    return F.grid_sample(part, grid, align_corners=False)[0].round_().byte()


def _in_view(objects: Objects, corners: Tensor, size: Tensor) -> Objects:
    box_type = objects.box_type
    frame = torch.cat([size * 0, size])
    boxes, view = box_type.from_points(corners), box_type.from_points(HORIZONTAL.corners(frame[None]))
    kept = box_type.intersection(boxes, view) >= _LEAST_VISIBLE * box_type.areas(boxes)
    if box_type is HORIZONTAL:
        boxes = boxes.clamp(min=0).minimum(size.repeat(2))
    return Objects.of(boxes[kept], objects.labels[kept], objects.ignored[kept])
