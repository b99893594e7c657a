"""How much of training is adversarial, batch by batch."""

import math
from dataclasses import dataclass

from lightning.pytorch import Trainer

from lgp_robust.attacks import Budget
from lgp_robust.errors import InputError


def batch_number(trainer: Trainer, batch_idx: int) -> int:
    """Counted from the start of training, across epochs and resumes."""
    return trainer.global_step * trainer.accumulate_grad_batches + batch_idx % trainer.accumulate_grad_batches


@dataclass(frozen=True)
class Schedule:
    """``share`` of the training images are attacked, with a budget that grows over the first ``warmup`` batches."""

    share: float = 1.0
    warmup: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1 or self.warmup < 0:
            raise InputError(f"need a share over 0 and at most 1, and a warmup of 0 or more, not {self}")

    def rows(self, number: int, size: int) -> list[int]:
        """The images of a batch to attack, evenly spread even where a batch holds one."""
        places = range(number * size, (number + 1) * size)
        return [row for row, n in enumerate(places) if math.ceil((n + 1) * self.share) > math.ceil(n * self.share)]

    def budget(self, full: Budget, number: int) -> Budget:
        return full.scaled((number + 1) / self.warmup) if number < self.warmup else full
