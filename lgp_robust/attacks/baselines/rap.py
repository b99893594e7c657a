"""Robust adversarial perturbation (Li et al.), which attacks a two-stage detector's region proposals."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from lgp_robust.attacks.budget import Budget
from lgp_robust.attacks.loop import GradientAttack
from lgp_robust.attacks.search import Search
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, ProposingVictim, Victim

_LEAST_OBJECTNESS = 0.01
_LEAST_IOU = 0.3


@dataclass(frozen=True, kw_only=True)
class RAP(GradientAttack):
    """Lowers the objectness of the proposals on each clean detection, and disturbs their offsets.

    Attributes:
        steps: The most passes.
        step_size: Each step's Euclidean length, in grey levels.
        stop_psnr: It stops once the image has fallen to this many dB.
    """

    name = "rap"

    steps: int = 200
    step_size: float = 20.0
    stop_psnr: float = 40.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(positive=("steps", "step_size", "stop_psnr"))

    def refusal(self, victim: Victim) -> str | None:
        if isinstance(victim, ProposingVictim):
            return None
        return f"it attacks a region proposal network, and a {type(victim).__name__} offers none"

    def observe(self, victim: Victim, images: Mapping[Search, Tensor]) -> dict[Search, Candidates]:
        assert isinstance(victim, ProposingVictim)
        return dict(zip(images, victim.first_stage(list(images.values())), strict=True))

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return _RAPSearch(self, victim, clean, objects).aimed_at_detections()


class _RAPSearch(Search):
    def __init__(self, settings: RAP, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(victim, clean, objects)
        self.settings = settings
        self.longest = Budget("psnr", settings.stop_psnr).rms * clean.numel() ** 0.5

    def loss(self, found: Candidates) -> Tensor | None:
        box_type, boxes = found.box_type, self.objects.box_type.hulls(self.objects.boxes)
        found = found[found.best_scores > _LEAST_OBJECTNESS]
        targets = found[box_type.overlaps(boxes, found.boxes, above=_LEAST_IOU)[1].unique()]
        self.targets = self.targets or len(targets)
        if not len(targets):
            return None
        # The published loss pulls each offset towards a huge constant, which is a steady push on all four.
        sizes = box_type.sizes(targets.boxes).clamp(min=1)
        offsets = box_type.centres(targets.boxes) / sizes.detach() + sizes.log()
        return F.softplus(targets.log_odds).sum() - offsets.mean(1).sum()

    def step(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            step = gradient * (self.settings.step_size / gradient.norm())
            self.change = self.settings.feasible(self.clean, self.change - step)
        self.done = gradient is None or self.passes >= self.settings.steps or bool(self.change.norm() >= self.longest)
