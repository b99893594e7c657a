"""From a gradient to the direction of a step."""

import torch.nn.functional as F
from torch import Tensor

from lgp_robust.attacks.selection import max_per_group
from lgp_robust.boxes import HORIZONTAL, box_type_of

# Pixels per side of the cells on which regions and energies are kept, which makes both nearly free.
_CELL = 16
_FOREGROUND_SCALE = 1.3


class Shaper:
    """Shapes one image's gradients."""

    def __init__(self, boxes: Tensor, size: tuple[int, int], power: float, evenness: float, background: float) -> None:
        self.size, self.power, self.evenness, self.background = size, power, evenness, background
        self.grid = -(-size[0] // _CELL), -(-size[1] // _CELL)
        hulls = box_type_of(boxes).hulls(boxes) / _CELL
        # The margin gives even the smallest object a few cells.
        regions = hulls + hulls.new_tensor([-0.5, -0.5, 0.5, 0.5])
        self.owners, self.cells, _ = HORIZONTAL.pixels(regions, self.grid, _FOREGROUND_SCALE)

    def __call__(self, gradient: Tensor, shown: Tensor) -> Tensor:
        """The direction, at about one level RMS where it acts, whatever the size of the rest of the image.

        ``shown`` marks the objects that are not yet hidden. Elsewhere the step is only ``background`` as long.
        """
        sizes = gradient.abs()
        sizes = sizes.div_(sizes.max()).pow_(self.power)
        energy = F.avg_pool2d(sizes.square().sum(0)[None, None], _CELL, ceil_mode=True) / 3
        around = F.avg_pool2d(energy, 3, stride=1, padding=1, count_include_pad=False)
        reach = max_per_group(self.cells, shown[self.owners].float(), energy.numel(), empty=0).clamp(
            min=self.background
        )
        gain = reach.view_as(energy) * (around + 1e-3 * around.mean()) ** (-self.evenness / 2)
        energy = energy * gain.square()
        gain = gain * (energy.sum() / energy.square().sum()).sqrt()
        gain = F.interpolate(gain, scale_factor=_CELL, mode="bilinear")[0, :, : self.size[0], : self.size[1]]
        return sizes.copysign_(gradient).mul_(gain)
