"""A quicker and fainter object-wise hiding attack."""

from lgp_robust.attacks.fast.attack import LGPFast

__all__ = ["LGPFast"]
