"""Accuracy and image quality: torchmetrics Metrics over pure functions."""

from lgp_robust.metrics.average_precision import MeanAveragePrecision
from lgp_robust.metrics.blinding import Blinding
from lgp_robust.metrics.effort import Effort
from lgp_robust.metrics.fid import FrechetDistance
from lgp_robust.metrics.quality import ImageQuality

__all__ = ["Blinding", "Effort", "FrechetDistance", "ImageQuality", "MeanAveragePrecision"]
