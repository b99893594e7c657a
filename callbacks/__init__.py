"""Lightning callbacks, installed as ``lgp_robust.callbacks``."""

from lgp_robust.callbacks.attack import AttackCallback
from lgp_robust.callbacks.export import ImageExport
from lgp_robust.callbacks.gate import GateCallback
from lgp_robust.callbacks.schedule import Schedule

__all__ = ["AttackCallback", "GateCallback", "ImageExport", "Schedule"]
