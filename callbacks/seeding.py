"""The callback that makes each training step's random numbers depend on its number alone."""

from typing import Any

import numpy as np
import torch
from lgp_robust.callbacks.schedule import batch_number
from lightning.pytorch import Callback, LightningModule, Trainer


class SeedBatches(Callback):
    """Seeds dropout and the losses' samplers by the batch's number, which makes a resume exact."""

    def __init__(self, seed: int) -> None:
        self.seed = seed % 2**32

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        sequence = np.random.SeedSequence([self.seed, trainer.global_rank, batch_number(trainer, batch_idx)])
        torch.manual_seed(seed := int(sequence.generate_state(1)[0]))
        np.random.seed(seed)
