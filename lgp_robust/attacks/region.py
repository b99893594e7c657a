"""The part of an image that an attack may change."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects


@dataclass(frozen=True)
class Region:
    """Inside or outside the attacked objects' boxes, scaled about their centres, or inside one fixed box."""

    scale: float = 1.0
    outside: bool = False
    box: tuple[float, ...] | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``objects``, ``background``, either with ``:SCALE``, or ``box:X1,Y1,X2,Y2`` in pixels."""
        kind, _, rest = (part.strip() for part in text.lower().partition(":"))
        try:
            numbers = tuple(map(float, rest.split(","))) if rest else ()
        except ValueError:
            numbers = (math.nan,)
        if all(0 <= number < math.inf for number in numbers):
            if kind in ("objects", "background") and len(numbers) <= 1 and all(numbers):
                return cls(numbers[0] if numbers else 1.0, outside=kind == "background")
            if kind == "box" and len(numbers) == 4 and numbers[0] < numbers[2] and numbers[1] < numbers[3]:
                return cls(box=numbers)
        raise InputError(f"a region is objects[:SCALE], background[:SCALE] or box:X1,Y1,X2,Y2, not {text!r}")

    def mask(self, image: Tensor, objects: Objects) -> Tensor:
        """``[H, W]``, true where the image may change."""
        size = image.shape[1], image.shape[2]
        if self.box is not None:
            return HORIZONTAL.mask(image.new_tensor([self.box]), size)
        return objects.box_type.mask(objects.boxes, size, self.scale) ^ self.outside
