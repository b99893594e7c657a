"""How much of training is adversarial, and callbacks that depend on the batch's number."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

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


class SeedBatches(Callback):
    """Seeds dropout and the losses' samplers by the batch's number, which makes a resume exact."""

    def __init__(self, seed: int) -> None:
        self.seed = seed % 2**32

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        sequence = np.random.SeedSequence([self.seed, trainer.global_rank, batch_number(trainer, batch_idx)])
        torch.manual_seed(seed := int(sequence.generate_state(1)[0]))
        np.random.seed(seed)
