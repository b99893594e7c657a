"""How a gradient, or an unrounded image, gets past preprocessing that works in 8 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from lgp_robust.structures import from_bytes

_UNROUNDED = ContextVar("unrounded", default=False)


@contextmanager
def unrounded(active: bool = True) -> Iterator[None]:
    """Within it, the adapters whose frameworks preprocess in 8 bits see images as they are."""
    token = _UNROUNDED.set(active)
    try:
        yield
    finally:
        _UNROUNDED.reset(token)


def remainder(images: Tensor, pixels: Tensor) -> Tensor | None:
    """What to add, through a linear imitation of a framework's preprocessing, to its result for the 8-bit ``pixels``.

    It has the images' gradient. Its value is zero, or within ``unrounded`` what rounding took away.
    """
    if _UNROUNDED.get() and images.is_floating_point():
        return images - from_bytes(pixels)
    return images - images.detach() if images.requires_grad else None
