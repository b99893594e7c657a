"""Free adversarial training (Shafahi et al.): one backward pass moves both the weights and the noise."""

from dataclasses import replace

import torch
from lgp_robust.callbacks.schedule import Schedule, batch_number
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lgp_robust.attacks.baselines import PGD
from lgp_robust.errors import AttackError, InputError
from lgp_robust.structures import Batch


class Replay(Callback):
    """For a loader that repeats each ``Batch`` ``times`` times. Noise carries over to the next image of its size.

    Args:
        attack: Gives the budget and, if it has one, the step size. Otherwise a step is as large as the budget.
    """

    def __init__(self, attack: PGD, times: int, schedule: Schedule) -> None:
        if type(attack) is not PGD:
            raise InputError(f"replay follows the training loss's own gradient, so it needs pgd, not {attack.name}")
        self.attack, self.times, self.schedule = attack, times, schedule
        self._noise: dict[int, Tensor] = {}
        self._images: dict[int, Tensor] = {}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A resumed run starts here without it too.
        self._noise = {}

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int) -> None:
        assert self.attack.bound is not None
        number = batch_number(trainer, batch_idx)
        budget = self.schedule.budget(self.attack.bound, number)
        attack, self._length = replace(self.attack, budget=budget), self.attack.step_size or budget.rms
        self._images = {}
        for row in self.schedule.rows(number // self.times, len(batch)):
            sample = batch.samples[row]
            assert sample.objects is not None
            clean, noise = (sample.image * 255).round(), self._noise.get(row)
            noise = noise if noise is not None and noise.shape == clean.shape else torch.zeros_like(clean)
            self._noise[row] = attack.feasible(clean, noise)
            sample.clean = sample.image
            sample.image = self._images[row] = (attack.applied(clean, sample.objects, noise) / 255).requires_grad_()

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for row, image in self._images.items():
            if image.grad is None:
                raise AttackError(
                    "no gradient reaches the image from the training loss, so replay has nothing to follow"
                )
            # In float16 a batch can overflow; the scaler skips it, and so does the noise.
            self._noise[row] += self._length * image.grad.nan_to_num(0, 0, 0).sign()
