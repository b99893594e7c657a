"""Controls: no attack, and random noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.base import Attack, Perturbation
from lgp_robust.structures import Objects
from lgp_robust.victims import Victim


@dataclass(frozen=True, kw_only=True)
class NoAttack(Attack):
    """Leaves images as they are, to measure clean accuracy."""

    name = "none"
    object_wise = True

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return [Perturbation(torch.zeros_like(image)) for image in images]

    def perturb_from(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], changes: Sequence[Tensor]
    ) -> list[Perturbation]:
        return [Perturbation(change) for change in changes]


@dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """Random noise that fills the budget: what any real attack has to beat."""

    name = "noise"
    object_wise = needs_budget = True

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return [
            Perturbation(self._draw(image, self.allowed(image, each)))
            for image, each in zip(images, objects, strict=True)
        ]

    def perturb_from(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], changes: Sequence[Tensor]
    ) -> list[Perturbation]:
        """A control owes nothing to an earlier attack."""
        return self.perturb(victim, images, objects)

    def _draw(self, image: Tensor, allowed: Tensor | None) -> Tensor:
        assert self.bound is not None
        noise = torch.randn(image.shape, generator=self.generator(image)).to(image.device)
        if self.bound.kind == "linf":
            return noise.sign() * self.bound.value
        # Drawn too large, so that the budget scales it to fit after rounding.
        share = 1.0 if allowed is None else float(allowed.float().mean())
        return noise * (self.bound.rms / math.sqrt(share) + 1)
