"""The windows that a large scene is cut into, placed as mmrotate's splitter places them."""

from typing import NamedTuple

from torch import Tensor

from lgp_robust.errors import InputError

TILE = 1024
OVERLAP = 200


class Window(NamedTuple):
    """A part of a scene, in pixels; ``right`` and ``bottom`` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    def crop(self, images: Tensor) -> Tensor:
        """A view of ``[..., H, W]`` images."""
        return images[..., self.top : self.bottom, self.left : self.right]


def check_tiling(tile: int, overlap: int) -> None:
    if not 0 <= overlap < tile:
        raise InputError(f"the overlap must be at least 0 and less than the tile, not {overlap} with {tile}")


def windows(size: tuple[int, int], tile: int = TILE, overlap: int = OVERLAP) -> list[Window]:
    """Windows of one size that cover a scene of ``size`` (height, width).

    The last along each side is moved back to end at the edge. A side shorter than a tile is not padded.
    """
    check_tiling(tile, overlap)
    height, width = size

    def starts(length: int) -> list[int]:
        last = max(0, length - tile)
        return [*range(0, last, tile - overlap), last]

    return [
        Window(left, top, min(left + tile, width), min(top + tile, height))
        for left in starts(width)
        for top in starts(height)
    ]
