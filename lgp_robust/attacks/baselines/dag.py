"""Dense adversary generation (Xie et al.)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.loop import GradientAttack
from lgp_robust.attacks.search import Search
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, Victim

_LEAST_IOU = _LEAST_SCORE = 0.1


@dataclass(frozen=True, kw_only=True)
class DAG(GradientAttack):
    """Turns each class into a random wrong one, until no candidate near an object is still right.

    Attributes:
        steps: The most passes.
        step_size: The largest change of any value in one step, in grey levels.
    """

    name = "dag"
    object_wise = True

    steps: int = 150
    step_size: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(positive=("steps", "step_size"))

    def refusal(self, victim: Victim) -> str | None:
        return without_wrong_class(victim)

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return _DAGSearch(self, victim, clean, objects)


def without_wrong_class(victim: Victim) -> str | None:
    return "it needs a wrong class to aim at, and the detector has only one" if len(victim.classes) < 2 else None


class _DAGSearch(Search):
    def __init__(self, settings: DAG, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(victim, clean, objects)
        self.settings = settings
        count = len(victim.classes)
        shifts = torch.randint(1, count, (count,), generator=settings.generator(clean))
        self.wrong = ((torch.arange(count) + shifts) % count).to(clean.device)

    def loss(self, found: Candidates) -> Tensor | None:
        found = self.pool(found)
        owners, rows, _ = found.box_type.overlaps(self.objects.boxes, found.best_boxes, above=_LEAST_IOU)
        right = (found.labels[rows] == self.objects.labels[owners]) & (found.best_scores[rows] > _LEAST_SCORE)
        targets = found[rows[right].unique()]
        self.targets = self.targets or len(targets)
        if not len(targets):
            return None
        true, wrong = (targets.logits.gather(1, each[:, None]) for each in (targets.labels, self.wrong[targets.labels]))
        return (true - wrong).sum()

    def step(self, gradient: Tensor | None) -> None:
        self.done = gradient is None or self.passes >= self.settings.steps
        if gradient is not None:
            step = gradient * (self.settings.step_size / gradient.abs().max())
            self.change = self.settings.feasible(self.clean, self.change - step)
