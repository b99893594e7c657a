"""Controls: no attack, and random noise."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.base import Attack, Perturbation
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import Victim


@dataclass(frozen=True, kw_only=True)
class NoAttack(Attack):
    """Leaves images as they are, to measure clean accuracy."""

    name = "none"

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return [Perturbation(torch.zeros_like(image)) for image in images]


@dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """Random noise that fills the budget: what any real attack has to beat."""

    name = "noise"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bound is None:
            raise InputError("the noise attack needs a budget, such as --budget linf:8")

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return [Perturbation(self._draw(image)) for image in images]

    def _draw(self, image: Tensor) -> Tensor:
        assert self.bound is not None
        pixels = image.to("cpu", torch.uint8).numpy().tobytes()
        generator = torch.Generator().manual_seed(zlib.crc32(pixels, self.seed % 2**32))
        noise = torch.randn(image.shape, generator=generator).to(image.device)
        if self.bound.kind == "linf":
            return noise.sign() * self.bound.value
        # Drawn too large, so that the budget scales it to fit after rounding.
        return noise * (self.bound.rms + 1)
