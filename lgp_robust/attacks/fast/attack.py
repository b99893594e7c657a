"""``lgp-fast``: its settings, and its search."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.exposure import Exposure
from lgp_robust.attacks.fast.direction import Shaper
from lgp_robust.attacks.fast.loss import hiding_loss
from lgp_robust.attacks.loop import GradientAttack, Search
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, Victim


@dataclass(frozen=True, kw_only=True)
class LGPFast(GradientAttack):
    name = "lgp-fast"

    steps: int = 12
    overtime: float = 2.0
    step_size: float = 0.45
    growth: float = 1.0
    late: float = 1.25
    decay: float = 0.92
    momentum: float = 0.3
    power: float = 0.6
    evenness: float = 0.25
    background: float = 0.6
    overlap_weight: float = 3.0
    overlap_slack: float = 0.08
    focus: float = 1.0
    slack: float = 1.0
    up: float = 1.0
    down: float = 1.0
    crowd: float = 0.0
    polish: int = 0
    shrink: float = 0.6

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return _FastSearch(self, victim, clean, objects)


class _FastSearch(Search):
    def __init__(self, settings: LGPFast, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(victim, clean, objects)
        self.settings = settings
        self.shaper = Shaper(
            objects.boxes,
            (clean.shape[1], clean.shape[2]),
            settings.power,
            settings.evenness,
            settings.background,
        )
        self.velocity = torch.zeros_like(clean)
        self.weights = clean.new_ones(len(objects))
        self.size = settings.step_size

    def loss(self, found: Candidates) -> Tensor | None:
        s = self.settings
        exposure = Exposure.of(self.pool(found), self.objects, self.victim)
        visibility = exposure.visibility()
        self.remember(visibility)
        self.shown = visibility > 0
        self.targets = self.targets or len(exposure.owners)
        self.done = self.passes >= (s.polish if self.succeeded else s.steps * s.overtime)
        if self.done or not self.shown.any():
            return None
        self.weights = (self.weights * torch.where(self.shown, s.up, s.down)).clamp(0.1, 10)
        return hiding_loss(exposure, self.weights, s.overlap_weight, s.overlap_slack, s.focus, s.slack)

    def step(self, gradient: Tensor | None) -> None:
        s = self.settings
        if self.done:
            return
        if gradient is None:
            self.change, self.size = self.change * s.shrink, self.size * s.shrink
            return
        self.velocity = self.shaper(gradient, self.shown).add_(self.velocity, alpha=s.momentum)
        size = self.size * float(self.shown.sum()) ** s.crowd
        self.change = s.feasible(self.clean, (self.change * s.decay).sub_(self.velocity, alpha=size))
        self.size *= s.growth if self.passes < s.steps or self.succeeded else s.late
