"""Horizontal and rotated boxes behind one interface. Boxes are plain tensors, in pixels."""

from torch import Tensor

from lgp_robust.boxes.base import BoxType
from lgp_robust.boxes.horizontal import HorizontalBoxes
from lgp_robust.boxes.rotated import RotatedBoxes
from lgp_robust.errors import InputError

__all__ = ["HORIZONTAL", "ROTATED", "BoxType", "box_type_of"]

HORIZONTAL = HorizontalBoxes()
ROTATED = RotatedBoxes()


def box_type_of(boxes: Tensor) -> BoxType:
    """Tell the box type from the length of the last dimension."""
    for box_type in (HORIZONTAL, ROTATED):
        if boxes.ndim > 0 and boxes.shape[-1] == box_type.dims:
            return box_type
    raise InputError(
        f"boxes must be rows of (x1, y1, x2, y2) or (cx, cy, width, height, angle), but have shape {tuple(boxes.shape)}"
    )
