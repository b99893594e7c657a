"""Hard bounds on a perturbation, which hold on the rounded image."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lgp_robust.errors import InputError

_BISECTIONS = 12


@dataclass(frozen=True)
class Budget:
    """``linf``: no value changes by more than this many grey levels. ``psnr``: each image keeps this many dB."""

    kind: Literal["linf", "psnr"]
    value: float

    def __post_init__(self) -> None:
        # A bound under one level would leave every image clean, and the model would look safe.
        if self.kind == "linf" and not (1 <= self.value <= 255 and self.value == int(self.value)):
            raise InputError(
                f"an linf budget is a whole number of grey levels from 1 to 255, not {self.value:g}"
            )
        if self.kind == "psnr" and not 0 < self.value <= 80:
            raise InputError(f"a psnr budget is over 0 and at most 80 dB, not {self.value:g}")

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

    def project(self, change: Tensor) -> Tensor:
        """The nearest change, in levels, that is within the budget once it is rounded."""
        if self.kind == "linf":
            return change.clamp(-self.value, self.value)
        allowed = math.floor(self.rms**2 * change.numel())
        if _energy(change) <= allowed:
            return change
        # A change in whole levels would shrink in jumps, from all of it to nothing; a ramp parts equal values.
        change = (
            change
            + torch.linspace(-0.02, 0.02, change.numel(), device=change.device).view_as(change) * change
        )
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if _energy(change * middle) <= allowed else (low, middle)
        return change * low


def _energy(change: Tensor) -> float:
    return float(change.round().square_().sum(dtype=torch.float64))
