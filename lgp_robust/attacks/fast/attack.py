"""``lgp-fast``: its settings, and its search."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.budget import SHORTEST_SIGN_STEP
from lgp_robust.attacks.exposure import Exposure
from lgp_robust.attacks.fast.direction import Shaper
from lgp_robust.attacks.fast.loss import hiding_loss
from lgp_robust.attacks.loop import GradientAttack
from lgp_robust.attacks.search import Search
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, Victim

# The plan that step_size and overtime_growth are given for. Another plan scales both.
_USUAL_STEPS = 12
# Objects share each step, so it grows, slowly, with the number still shown.
_CROWD_EXPONENT = 0.15
# A step is at least this share of the one that would hide everything if the detector were linear. That lets a
# robust detector get steps as large as it needs.
_LINEAR_SHARE = 0.5
# The most that this rule may lengthen the step from one pass to the next.
_MOST_GROWTH = 2.0


@dataclass(frozen=True, kw_only=True)
class LGPFast(GradientAttack):
    """Hides each object in small steps, and stops as soon as all are hidden.

    Attributes:
        steps: The passes planned for a typical image. More give smaller steps, and so less distortion.
        overtime: An image that resists gets up to this many times ``steps``.
        step_size: In grey levels RMS where the step acts, for a plan of 12 steps.
        overtime_growth: Factor on the step size at each pass beyond the plan.
        momentum: The share of each step that is carried into the next.
        power: Exponent on the gradient's magnitudes: near 0 gives its sign, and 1 the gradient itself.
        evenness: How far the gradient's energy is evened out between regions, from 0 to 1.
        background: The step's length away from the objects still shown, as a share of that on them.
        overlap_weight: Weight of a candidate's IoU with its object, against its logits.
        decay: Without a budget, the share of the change that is dropped at each step, for a plan of 12.
        tolerance: Without a budget, the share of an image's objects that may keep a box of a wrong class, once no
            hit is left and two thirds of the plan are spent.
    """

    name = "lgp-fast"
    object_wise = True

    steps: int = _USUAL_STEPS
    overtime: float = 2.0
    step_size: float = 0.36
    overtime_growth: float = 1.12
    momentum: float = 0.3
    power: float = 0.75
    evenness: float = 0.35
    background: float = 0.6
    overlap_weight: float = 2.0
    decay: float = 0.02
    tolerance: float = 0.125

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(
            positive=("steps", "step_size", "power", "background"),
            not_negative=("momentum", "evenness", "overlap_weight", "decay", "tolerance"),
        )
        if not 1 <= min(self.overtime, self.overtime_growth) <= max(self.overtime, self.overtime_growth) < 100:
            raise InputError("overtime and overtime_growth must be from 1 to 100")
        if max(self.momentum, self.power, self.evenness, self.background, self.decay, self.tolerance) > 1:
            raise InputError("momentum, power, evenness, background, decay and tolerance must be at most 1")

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return _FastSearch(self, victim, clean, objects)


class _FastSearch(Search):
    def __init__(self, settings: LGPFast, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(victim, clean, objects)
        self.settings = settings
        size = clean.shape[1], clean.shape[2]
        self.shape = Shaper(objects.boxes, size, settings.power, settings.evenness, settings.background)
        self.velocity = torch.zeros_like(clean)
        pace = _USUAL_STEPS / settings.steps
        # Short steps waste less, so a longer plan needs less than its share of the distance.
        self.planned = self.length = settings.step_size * min(pace, pace**1.6)
        self.linear_share = _LINEAR_SHARE * min(pace, 1)
        self.growth = settings.overtime_growth**pace
        # Early steps go stale as the gradient turns. Within a budget they cost nothing to keep.
        self.kept = (1 - settings.decay) ** pace if settings.bound is None else 1.0

    def loss(self, found: Candidates) -> Tensor | None:
        exposure, self.shown = self.expose(found)
        if self.passes == 1:
            self.targets = int((exposure.overlap > 0).sum())
        if not self.succeeded and self._near_enough(exposure):
            self.settle()
            return None
        # A step needs a later pass to show its worth, unless it is the only one.
        if self.succeeded or self.passes >= max(2, self.settings.steps * self.settings.overtime):
            return None
        loss, self.to_go = hiding_loss(exposure, self.settings.overlap_weight)
        return loss

    def _near_enough(self, exposure: Exposure) -> bool:
        """The last wrong-class boxes of a crowded image take many passes, and no AP depends on them."""
        if self.settings.bound is not None or 3 * self.passes < 2 * self.settings.steps:
            return False
        return not exposure.hits.any() and bool(self.shown.sum() <= self.settings.tolerance * len(self.shown))

    def step(self, gradient: Tensor | None) -> None:
        if gradient is None:
            self.done = True
            return
        budget = self.settings.bound
        # Under an L-inf bound every pixel's allowance is free, and any that is left unused is strength lost.
        free = budget is not None and budget.kind == "linf"
        direction = gradient.sign() if free else self.shape(gradient, self.shown)
        linear = float(self.to_go / torch.dot(gradient.flatten(), direction.flatten()))
        planned = self.planned * float(self.shown.sum()) ** _CROWD_EXPONENT
        self.length = max(planned, min(self.linear_share * linear, _MOST_GROWTH * self.length))
        if budget is not None:
            rms = float(direction.norm()) / direction.numel() ** 0.5
            self.length = min(max(self.length, SHORTEST_SIGN_STEP * free), budget.longest_step / rms)
        if self.passes >= self.settings.steps:
            self.planned *= self.growth

        self.velocity = direction.add_(self.velocity, alpha=self.settings.momentum)
        moved = (self.change * self.kept).sub_(self.velocity, alpha=self.length)
        self.change = self.settings.feasible(self.clean, moved)
