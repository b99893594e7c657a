"""What most baselines share: a fixed number of steps along the gradient's sign, within a budget."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.budget import SHORTEST_SIGN_STEP, Budget
from lgp_robust.attacks.loop import GradientAttack
from lgp_robust.attacks.search import Search
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, Victim

# All steps together cover this many times the budget, so that any point within it can be reached.
_REACH = 2.5


@dataclass(frozen=True, kw_only=True)
class SignAttack(GradientAttack):
    """Projected sign descent. The last step is returned, as published.

    Attributes:
        steps: Passes of the detector.
        step_size: In grey levels. Unset: 2.5 times the budget over ``steps``, and at least enough to round to 1.
        random_start: Begin from uniform noise within the budget.
    """

    needs_budget = True

    budget: Budget | str | None = "linf:8"
    steps: int = 10
    step_size: float | None = None
    random_start: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(positive=("steps", "step_size"))

    def objective(self, found: Candidates, objects: Objects) -> Tensor | None:
        """What to lower."""
        raise NotImplementedError

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return SignSearch(self, victim, clean, objects)


class SignSearch(Search):
    def __init__(self, settings: SignAttack, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(victim, clean, objects)
        assert settings.bound is not None
        self.settings = settings
        self.left = settings.steps
        self.length = settings.step_size or max(_REACH * settings.bound.rms / settings.steps, SHORTEST_SIGN_STEP)
        self.generator = settings.generator(clean)
        if settings.random_start:
            noise = torch.rand(clean.shape, generator=self.generator).to(clean.device)
            self.change = settings.feasible(clean, (2 * noise - 1) * settings.bound.rms)

    def loss(self, found: Candidates) -> Tensor | None:
        return self.settings.objective(found, self.objects)

    def step(self, gradient: Tensor | None) -> None:
        self.left -= 1
        self.done = gradient is None or not self.left
        if gradient is not None:
            self.change = self.settings.feasible(self.clean, self.moved_along(gradient))

    def moved_along(self, gradient: Tensor) -> Tensor:
        return self.change.sub(gradient.sign(), alpha=self.length)
