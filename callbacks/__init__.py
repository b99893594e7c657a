"""Lightning callbacks, installed as ``lgp_robust.callbacks``."""

from lgp_robust.callbacks.attack import AttackCallback
from lgp_robust.callbacks.export import ImageExport

__all__ = ["AttackCallback", "ImageExport"]
