"""Boxes as ``(cx, cy, width, height, angle)``, the angle in radians and clockwise on screen, in any range."""

import torch
from torch import Tensor

from lgp_robust.boxes.base import BoxType, rotate

# An edge that moves less than this many pixels along an axis counts as parallel to the other one.
_PARALLEL = 1e-6


class RotatedBoxes(BoxType):
    name = "rotated"
    dims = 5

    def centres(self, boxes: Tensor) -> Tensor:
        return boxes[..., :2]

    def sizes(self, boxes: Tensor) -> Tensor:
        return boxes[..., 2:4]

    def angles(self, boxes: Tensor) -> Tensor:
        return boxes[..., 4]

    def hulls(self, boxes: Tensor) -> Tensor:
        x, y, width, height, angle = boxes.unbind(-1)
        cos, sin = angle.cos().abs(), angle.sin().abs()
        reach_x, reach_y = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
        return torch.stack([x - reach_x, y - reach_y, x + reach_x, y + reach_y], dim=-1)

    def from_points(self, points: Tensor) -> Tensor:
        """Differentiable. The work grows with the cube of the points per box, so pass a long outline's hull."""
        # The smallest rectangle has a side along an edge of the convex hull, which joins two of the points.
        starts, ends = torch.triu_indices(points.shape[1], points.shape[1], offset=1, device=points.device)
        x, y = (points[:, ends] - points[:, starts]).unbind(-1)
        angles = torch.atan2(y, torch.where((x == 0) & (y == 0), 1.0, x))
        origin = points.mean(1)
        turned = rotate((points - origin[:, None])[:, None], -angles[..., None])
        low, high = turned.amin(2), turned.amax(2)
        best = torch.arange(len(points), device=points.device), (high - low).prod(-1).argmin(1)
        low, high, angle = low[best], high[best], angles[best]
        return torch.cat([origin + rotate((low + high) / 2, angle), high - low, angle[:, None]], dim=1)

    def translate(self, boxes: Tensor, x: float, y: float) -> Tensor:
        return boxes + boxes.new_tensor([x, y, 0, 0, 0])

    def rescale(self, boxes: Tensor, x: float, y: float) -> Tensor:
        """Keeps the angle, as mmrotate does: exact when both factors are equal."""
        return boxes * boxes.new_tensor([x, y, x, y, 1])

    def intersection(self, first: Tensor, second: Tensor) -> Tensor:
        """By Green's theorem, in the frame where ``second`` is upright and centred.

        The shared area is the integral of ``clamp(x) dy`` along the part of ``first``'s outline that lies
        between ``second``'s top and bottom. No vertices are sorted or compared, so identical, touching and
        parallel boxes are not special cases.
        """
        first, second = torch.broadcast_tensors(first, second)
        centre = rotate(self.centres(first) - self.centres(second), -self.angles(second))
        turn = self.angles(first) - self.angles(second)
        starts = self.corners(torch.cat([centre, self.sizes(first).clamp(min=0), turn[..., None]], dim=-1))
        edges = starts.roll(-1, dims=-2) - starts
        half = self.sizes(second).clamp(min=0)[..., None, :] / 2

        # Where along each edge (0 at its start, 1 at its end) it crosses the lines of second's sides.
        run = torch.where(edges.abs() < _PARALLEL, _PARALLEL, edges)
        one, other = (-half - starts) / run, (half - starts) / run
        (enter_x, enter_y), (leave_x, leave_y) = one.minimum(other).unbind(-1), one.maximum(other).unbind(-1)
        begin, end = enter_y.clamp(0, 1), leave_y.clamp(0, 1)
        # The integrand is continuous where x meets a side, so moving those knots changes nothing.
        knots = torch.stack(
            [begin, enter_x.detach().clamp(begin, end), leave_x.detach().clamp(begin, end), end], dim=-1
        )
        # It is linear between knots, where the midpoint rule is exact.
        x = starts[..., :1] + edges[..., :1] * (knots[..., 1:] + knots[..., :-1]) / 2
        pieces = x.clamp(-half[..., :1], half[..., :1]) * knots.diff(dim=-1) * edges[..., 1:]
        return pieces.sum((-2, -1)).clamp(min=0)
