"""The callback that swaps adversarial images into each batch."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import torch
from lgp_robust.callbacks.schedule import Schedule, batch_number
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lgp_robust.attacks import Attack
from lgp_robust.attacks.aim import Aim
from lgp_robust.errors import InputError, describe, is_out_of_memory
from lgp_robust.module import DEFAULT_THRESHOLD, RobustnessModule, labels_of
from lgp_robust.structures import Batch, Objects, Sample
from lgp_robust.victims import Victim

Stage = Literal["train", "validate", "test", "predict"]


class AttackCallback(Callback):
    """Replaces each batch's images, in place, with adversarial ones made against the present weights.

    It takes the batches of ``DetectionDataModule``, and your own: ``(images, targets)`` or a dict with those two
    keys, where ``images`` is a list or a stack of RGB images in 0..1 and ``targets`` is as torchvision's.

    Args:
        attack: Such as ``LGP()``. Several take turns on training batches; the other stages use the first.
        victim: The detector, by default the module's ``victim`` attribute.
        stages: When to attack.
        aim: Which objects to attack, by default all.
        schedule: For training batches: the share of images to attack, and the budget's warm-up.
    """

    def __init__(
        self,
        attack: Attack | Sequence[Attack],
        victim: Victim | None = None,
        stages: Collection[Stage] = get_args(Stage),
        aim: Aim | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        self.attacks = tuple(attack) if isinstance(attack, list | tuple) else (attack,)
        if not self.attacks or not all(isinstance(each, Attack) for each in self.attacks):
            raise InputError(f"expected an attack such as LGP(), not {attack!r}")
        if not stages or not set(stages) <= set(get_args(Stage)):
            raise InputError(f"stages must be a list from {get_args(Stage)}, not {stages!r}")
        if aim is not None and (whole := [each.name for each in self.attacks if not each.object_wise]):
            raise InputError(f"{whole[0]} attacks the whole image, so it cannot be aimed at some objects")
        self.attack, self.victim, self.stages, self.aim = self.attacks[0], victim, stages, aim
        self.schedule = schedule or Schedule()
        self._most_together = sys.maxsize
        self._borrowed: list[tuple[Tensor, Tensor]] = []

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._swap("train", pl_module, batch, batch_number(trainer, batch_idx))

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: int) -> None:
        self._swap("validate", pl_module, batch)

    def on_test_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: int) -> None:
        self._swap("test", pl_module, batch)

    def on_predict_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: int) -> None:
        self._swap("predict", pl_module, batch)

    def _swap(self, stage: Stage, module: LightningModule, batch: Any, number: int | None = None) -> None:
        """``number`` is a training batch's."""
        if stage not in self.stages:
            return
        victim = self.victim or getattr(module, "victim", None)
        if not isinstance(victim, Victim):
            raise InputError("give AttackCallback a victim, or give the module a Victim as its `victim` attribute")
        if not isinstance(batch, Batch):
            self._swap_foreign(victim, batch, number)
        elif isinstance(module, RobustnessModule) and stage in ("validate", "test"):
            module.scoreboard.attack = self.attack
            # Only there is a failed image sure to be left out and reported; elsewhere it must raise at once.
            self._swap_or_mark(victim, batch.samples, module.threshold)
        else:
            attack, rows = self._plan(number, len(batch))
            threshold = module.threshold if isinstance(module, RobustnessModule) else DEFAULT_THRESHOLD
            self._swap_samples(attack, victim, [batch.samples[row] for row in rows], threshold)

    def _plan(self, number: int | None, size: int) -> tuple[Attack, Sequence[int]]:
        """The attack for a batch, and the images that it is for."""
        if number is None:
            return self.attack, range(size)
        attack = self.attacks[number % len(self.attacks)]
        budget = attack.bound and self.schedule.budget(attack.bound, number)
        # An image that comes round again must not get the same random start.
        attack = replace(attack, budget=budget, seed=attack.seed + number)
        return attack, self.schedule.rows(number // len(self.attacks), size)

    def _swap_samples(self, attack: Attack, victim: Victim, samples: Sequence[Sample], threshold: float) -> None:
        targets = [labels_of(sample, victim, threshold) for sample in samples]
        if self.aim is not None:
            for row, sample in enumerate(samples):
                sample.chosen = self.aim.chosen(targets[row], victim.classes, sample.name)
                targets[row] = targets[row][sample.chosen]
        # A loader that is a list hands out the same samples every epoch.
        clean = [sample.image if sample.clean is None else sample.clean for sample in samples]
        starts = [sample.start for sample in samples if sample.start is not None] or None
        for sample, original, outcome in zip(samples, clean, attack.run(victim, clean, targets, starts), strict=True):
            sample.clean, sample.image, sample.cost = original, outcome.image, outcome.cost
            sample.unrounded = attack.unrounded

    def _swap_or_mark(self, victim: Victim, samples: Sequence[Sample], threshold: float) -> None:
        """Halves a group that fails, until the failure is one image's. A size that ran out of memory is not retried."""
        half = (len(samples) + 1) // 2
        if len(samples) <= self._most_together:
            try:
                return self._swap_samples(self.attack, victim, samples, threshold)
            except Exception as error:  # noqa: BLE001 - recorded on the sample, and raised at the epoch's end
                if len(samples) == 1:
                    samples[0].failure = describe(error)
                    return None
                if is_out_of_memory(error):
                    self._most_together = half
        self._swap_or_mark(victim, samples[:half], threshold)
        return self._swap_or_mark(victim, samples[half:], threshold)

    def _swap_foreign(self, victim: Victim, batch: Any, number: int | None) -> None:
        if isinstance(batch, Mapping) and {"images", "targets"} <= batch.keys():
            images, targets = batch["images"], batch["targets"]
        elif isinstance(batch, list | tuple) and len(batch) >= 2:
            images, targets = batch[:2]
        else:
            raise InputError("a batch must be (images, targets), or a dict with those two keys")
        if self.aim is not None:
            targets = [each[self.aim.chosen(each, victim.classes)] for each in map(Objects.parse, targets)]
        attack, rows = self._plan(number, len(images))
        if len(images) != len(targets):
            raise InputError(f"got {len(images)} images and {len(targets)} targets")
        made = dict(
            zip(rows, attack(victim, *([each[row] for row in rows] for each in (images, targets))), strict=True)
        )
        adversarial = [made.get(row, image) for row, image in enumerate(images)]
        if isinstance(images, list):
            images[:] = adversarial
            return
        # A tuple cannot change, so its tensors take the new values. They may be the data set's own, and get
        # theirs back when the batch ends.
        pairs = (
            [(images, torch.stack(adversarial))]
            if isinstance(images, Tensor)
            else zip(images, adversarial, strict=True)
        )
        for tensor, replacement in pairs:
            # Lightning loads evaluation batches in inference mode, and such a tensor can hold only its own kind.
            with torch.inference_mode(tensor.is_inference()):
                self._borrowed.append((tensor, tensor.detach()))
                tensor.data = replacement.to(tensor.dtype, copy=True)

    def _give_back(self, *_: Any) -> None:
        while self._borrowed:
            tensor, original = self._borrowed.pop()
            tensor.data = original

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _give_back  # type: ignore[assignment]
    on_exception = _give_back  # type: ignore[assignment]
