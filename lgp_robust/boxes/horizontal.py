"""Boxes as ``(x1, y1, x2, y2)``."""

import torch
from torch import Tensor

from lgp_robust.boxes.base import BoxType, hull_intersection


class HorizontalBoxes(BoxType):
    name = "horizontal"
    dims = 4

    def centres(self, boxes: Tensor) -> Tensor:
        return (boxes[..., :2] + boxes[..., 2:]) / 2

    def sizes(self, boxes: Tensor) -> Tensor:
        return boxes[..., 2:] - boxes[..., :2]

    def angles(self, boxes: Tensor) -> Tensor:
        return boxes.new_zeros(boxes.shape[:-1])

    def hulls(self, boxes: Tensor) -> Tensor:
        return boxes

    def from_points(self, points: Tensor) -> Tensor:
        return torch.cat([points.amin(-2), points.amax(-2)], dim=-1)

    def translate(self, boxes: Tensor, x: float, y: float) -> Tensor:
        return boxes + boxes.new_tensor([x, y, x, y])

    def rescale(self, boxes: Tensor, x: float, y: float) -> Tensor:
        return boxes * boxes.new_tensor([x, y, x, y])

    def intersection(self, first: Tensor, second: Tensor) -> Tensor:
        return hull_intersection(first, second)
