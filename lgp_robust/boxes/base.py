"""What every kind of box can do."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

# Pairs compared at once, which bounds memory however many boxes there are.
_PAIRS_PER_CHUNK = 1 << 22
_IOUS_PER_CHUNK = 1 << 16


class BoxType(ABC):
    """The geometry of one kind of box. Boxes have shape ``[..., dims]``; points are ``(x, y)``."""

    name: ClassVar[str]
    dims: ClassVar[int]

    @abstractmethod
    def centres(self, boxes: Tensor) -> Tensor:
        """``[..., 2]``."""

    @abstractmethod
    def sizes(self, boxes: Tensor) -> Tensor:
        """Width and height along the box's own axes, ``[..., 2]``."""

    @abstractmethod
    def angles(self, boxes: Tensor) -> Tensor:
        """Radians from the x axis towards the y axis (clockwise on screen), ``[...]``."""

    @abstractmethod
    def hulls(self, boxes: Tensor) -> Tensor:
        """The smallest horizontal boxes that hold these, ``[..., 4]``."""

    @abstractmethod
    def from_points(self, points: Tensor) -> Tensor:
        """The smallest boxes of this type that hold ``[N, P, 2]`` points."""

    @abstractmethod
    def translate(self, boxes: Tensor, x: float, y: float) -> Tensor:
        """Move boxes by a number of pixels."""

    @abstractmethod
    def rescale(self, boxes: Tensor, x: float, y: float) -> Tensor:
        """The boxes after their image is stretched by these factors."""

    @abstractmethod
    def intersection(self, first: Tensor, second: Tensor) -> Tensor:
        """Shared area, element by element with broadcasting. Differentiable."""

    def __repr__(self) -> str:
        return self.name

    def areas(self, boxes: Tensor) -> Tensor:
        width, height = self.sizes(boxes).clamp(min=0).unbind(-1)
        return width * height

    def corners(self, boxes: Tensor) -> Tensor:
        """``[..., 4, 2]``, clockwise on screen from the box's own top left."""
        signs = boxes.new_tensor([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
        offsets = rotate(signs * self.sizes(boxes)[..., None, :], self.angles(boxes)[..., None])
        return self.centres(boxes)[..., None, :] + offsets

    def iou(self, first: Tensor, second: Tensor) -> Tensor:
        """Intersection over union, element by element with broadcasting. Differentiable."""
        shared = self.intersection(first, second)
        union = self.areas(first) + self.areas(second) - shared
        return (shared / union.clamp(min=1e-9)).clamp(0, 1)

    @torch.no_grad()
    def overlaps(self, first: Tensor, second: Tensor, above: float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
        """Every pair with IoU over ``above``: its row in ``first``, its row in ``second``, and the IoU.

        Pairs come sorted by the first row. Only those whose hulls allow such an IoU are measured.
        """
        first_hulls, second_hulls = self.hulls(first), self.hulls(second)
        left, top, right, bottom = second_hulls.T.contiguous()
        step = max(1, _PAIRS_PER_CHUNK // max(1, len(second)))
        found = [first.new_zeros((0, 2), dtype=torch.long)]
        for start in range(0, len(first), step):
            x1, y1, x2, y2 = first_hulls[start : start + step].T[..., None]
            pairs = ((x1 < right) & (x2 > left) & (y1 < bottom) & (y2 > top)).nonzero()
            pairs[:, 0] += start
            found.append(pairs)
        rows, columns = torch.cat(found).unbind(1)

        if above > 0:
            first_areas, second_areas = self.areas(first)[rows], self.areas(second)[columns]
            most = hull_intersection(first_hulls[rows], second_hulls[columns])
            most = most.minimum(first_areas).minimum(second_areas)
            # The slack keeps rounding in the bound from dropping a pair that sits on the threshold.
            possible = most * 1.001 > above * (first_areas + second_areas - most)
            rows, columns = rows[possible], columns[possible]

        chunks = zip(rows.split(_IOUS_PER_CHUNK), columns.split(_IOUS_PER_CHUNK), strict=True)
        ious = torch.cat([self.iou(first[row], second[column]) for row, column in chunks])
        kept = ious > above
        return rows[kept], columns[kept], ious[kept]

    def pairwise_iou(self, first: Tensor, second: Tensor) -> Tensor:
        """``[len(first), len(second)]``, without gradients."""
        rows, columns, ious = self.overlaps(first, second)
        return ious.new_zeros((len(first), len(second))).index_put_((rows, columns), ious)

    def nms(self, boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float) -> Tensor:
        """Rows that survive non-maximum suppression within each class, best score first."""
        order = scores.argsort(descending=True, stable=True)
        boxes, labels = boxes[order], labels[order]
        better, worse, _ = self.overlaps(boxes, boxes, above=iou_threshold)
        rivals = (better < worse) & (labels[better] == labels[worse])
        better, worse = better[rivals], worse[rivals]
        # Greedy suppression is the one fixed point of "a box stays unless a better one that stays covers it".
        stays = torch.ones_like(order, dtype=torch.bool)
        while True:
            update = torch.ones_like(stays).index_fill_(0, worse[stays[better]], False)
            if torch.equal(update, stays):
                return order[stays]
            stays = update

    @torch.no_grad()
    def pixels(self, boxes: Tensor, size: tuple[int, int], scale: float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
        """The pixels whose centres lie in each box, once that is scaled about its own centre.

        For an image of ``size`` (height, width), returns one entry per covered pixel and box: the box's row,
        the pixel's index in the flattened image, and its ``(x, y)`` offset from the box's centre.
        Memory grows with the boxes' area, not with boxes times image size.
        """
        height, width = size
        centres = self.centres(boxes)
        reach = (self.hulls(boxes)[:, 2:] - centres) * scale
        limit = boxes.new_tensor([width, height])
        low = (centres - reach - 0.5).ceil().clamp(min=0).minimum(limit).long()
        high = ((centres + reach - 0.5).floor() + 1).minimum(limit).long()
        span = (high - low).clamp(min=0)
        counts = span[:, 0] * span[:, 1]

        rows = torch.repeat_interleave(counts)
        within = torch.arange(len(rows), device=boxes.device) - (counts.cumsum(0) - counts)[rows]
        widths = span[:, 0][rows]
        down = within // widths
        x, y = low[:, 0][rows] + within - down * widths, low[:, 1][rows] + down
        offsets = torch.stack([x, y], dim=1) + 0.5 - centres[rows]
        indices = y * width + x

        angles = self.angles(boxes)
        if not angles.any():
            return rows, indices, offsets
        inside = (rotate(offsets, -angles[rows]).abs() <= self.sizes(boxes)[rows] * scale / 2).all(1)
        return rows[inside], indices[inside], offsets[inside]

    def mask(self, boxes: Tensor, size: tuple[int, int], scale: float = 1.0) -> Tensor:
        """``[height, width]``, true on the pixels that any box covers."""
        covered = torch.zeros(size[0] * size[1], dtype=torch.bool, device=boxes.device)
        return covered.index_fill_(0, self.pixels(boxes, size, scale)[1], True).view(size)


def rotate(points: Tensor, angles: Tensor) -> Tensor:
    """Turn ``[..., 2]`` points about the origin, from the x axis towards the y axis."""
    x, y = points.unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)


def hull_intersection(first: Tensor, second: Tensor) -> Tensor:
    """Area shared by ``(x1, y1, x2, y2)`` boxes, element by element."""
    extent = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    width, height = extent.clamp(min=0).unbind(-1)
    return width * height
