"""Hard bounds on a perturbation, which hold on the rounded image."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lgp_robust.errors import InputError

# In grey levels. A shorter step along the gradient's sign would round to nothing.
SHORTEST_SIGN_STEP = 0.51
_BINS = 8192
_BISECTIONS = 26
_FAINTEST = 80
# The fractions of its multiples are all different, and evenly spread.
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Budget:
    """``linf``: no value changes by more than this many grey levels. ``psnr``: each image keeps this many dB."""

    kind: Literal["linf", "psnr"]
    value: float

    def __post_init__(self) -> None:
        # A bound under one level would leave every image clean, and the model would look safe.
        if self.kind == "linf" and not (1 <= self.value <= 255 and self.value == int(self.value)):
            raise InputError(f"an linf budget is a whole number of grey levels from 1 to 255, not {self.value:g}")
        if self.kind == "psnr" and not 0 < self.value <= _FAINTEST:
            raise InputError(f"a psnr budget is over 0 and at most {_FAINTEST} dB, not {self.value:g}")

    @classmethod
    def parse(cls, text: str) -> "Budget":
        """Read ``linf:2`` or ``psnr:45``."""
        kind, _, number = (part.strip() for part in text.lower().partition(":"))
        message = f"a budget is linf:LEVELS or psnr:DB, such as linf:2 or psnr:45, not {text!r}"
        try:
            value = float(number)
        except ValueError:
            raise InputError(message) from None
        if kind not in ("linf", "psnr"):
            raise InputError(message)
        return cls("linf" if kind == "linf" else "psnr", value)

    def __str__(self) -> str:
        return f"{self.kind}:{self.value:g}"

    @property
    def rms(self) -> float:
        """The root mean square, in levels, of a perturbation that uses the whole budget."""
        return self.value if self.kind == "linf" else 255 * math.pow(10, -self.value / 20)

    def scaled(self, factor: float) -> "Budget":
        """The nearest budget to this share of the amplitude."""
        if self.kind == "linf":
            return Budget("linf", max(1, round(self.value * factor)))
        return Budget("psnr", min(_FAINTEST, round(self.value - 20 * math.log10(factor), 1)))

    @property
    def longest_step(self) -> float:
        """In levels RMS. A longer one would wipe out the earlier steps; this one still rounds to a change."""
        return 0.6 * self.rms

    def project(self, change: Tensor, rounded: bool = True) -> Tensor:
        """The nearest change, in levels, that is within the budget once it is rounded, or as it is."""
        if self.kind == "linf":
            return change.clamp(-self.value, self.value)
        if not rounded:
            return change * (self.rms / change.square().mean().sqrt().clamp(min=self.rms))
        allowed = math.floor(self.rms**2 * change.numel())
        if float(change.round().square_().sum(dtype=torch.float64)) <= allowed:
            return change
        scale, energy = _largest_scale(change, allowed)
        if energy < 0.95 * allowed:
            # Equal values cross a rounding boundary all at once, which would leave the budget unused.
            spread = torch.arange(change.numel(), dtype=torch.float64, device=change.device).mul_(_GOLDEN).frac_()
            change = change * (0.95 + 0.1 * spread.view_as(change).to(change.dtype))
            # Those values lie close together, and a faint budget lets few of them cross.
            scale, _ = _largest_scale(change, allowed, 16 * _BINS)
        return change * scale


def _largest_scale(change: Tensor, allowed: int, bins: int = _BINS) -> tuple[float, float]:
    """The largest factor up to 1 that keeps the rounded change's energy within bounds, and that energy.

    The search runs on a histogram, taking each value at the top of its bin, so it errs only downwards.
    """
    sizes = change.abs()
    top = float(sizes.max())
    counts = sizes.histc(bins, 0, top).cpu().double()
    tops = torch.linspace(top / bins, top, bins, dtype=torch.float64) * (1 + 1e-6)
    low, high, used = 0.0, 1.0, 0.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        energy = float((tops * middle).round().square() @ counts)
        low, high, used = (middle, high, energy) if energy <= allowed else (low, middle, used)
    return low, used
