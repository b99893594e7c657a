"""The Limiter: where on the image a perturbation is cheap, and what it costs (equations 7 and 8)."""

import torch
from torch import Tensor

from lgp_robust.boxes import box_type_of


class Limiter:
    """The object-wise heat map H of one image.

    Within each box, grown by ``foreground_scale`` (delta), H is ``heat_scale`` (eta) times the distance from
    the box's centre over its diagonal. Where boxes overlap the least value holds; the background is 1.

    Attributes:
        heat: ``[H, W]``, as the Adaptor last left it.
    """

    def __init__(self, boxes: Tensor, size: tuple[int, int], foreground_scale: float, heat_scale: float) -> None:
        box_type = box_type_of(boxes)
        self._owners, self._pixels, offsets = box_type.pixels(boxes, size, foreground_scale)
        values = heat_scale * offsets.norm(dim=1) / box_type.sizes(boxes).norm(dim=1)[self._owners]
        flat = boxes.new_ones(size[0] * size[1])
        self._full = flat.scatter_reduce_(0, self._pixels, values, "amin", include_self=False).view(size)
        self._hidden = torch.zeros(len(boxes), dtype=torch.bool, device=boxes.device)
        self.heat = self._full

    def adapt(self, hidden: Tensor) -> None:
        """The Adaptor: lift the limit from the regions of the objects that are hidden now."""
        if not torch.equal(hidden, self._hidden):
            self._hidden = hidden
            freed = self._pixels[hidden[self._owners]]
            self.heat = self._full.flatten().index_fill(0, freed, 0).view_as(self._full)

    def distance_gradient(self, perturbation: Tensor, l2_weight: float) -> Tensor:
        """The gradient of D = smooth L1(perturbation * H) + ``l2_weight`` * |perturbation * H|.

        Smooth L1 is summed over pixels; as H is 1 on the background, it covers both of the paper's terms.
        Written out, it takes a third of autograd's time.
        """
        weighted = perturbation * self.heat
        pull = l2_weight / weighted.norm().clamp(min=1e-12)
        return weighted.clamp(-1, 1).addcmul_(weighted, pull).mul_(self.heat)
