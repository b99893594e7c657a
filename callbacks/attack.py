"""The callback that swaps adversarial images into each batch."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lgp_robust.attacks import Attack
from lgp_robust.errors import InputError, describe
from lgp_robust.module import DEFAULT_THRESHOLD, RobustnessModule, labels_of
from lgp_robust.structures import Batch, Sample
from lgp_robust.victims import Victim

Stage = Literal["train", "validate", "test", "predict"]


class AttackCallback(Callback):
    """Replaces each batch's images, in place, with adversarial ones made against the present weights.

    It takes the batches of ``DetectionDataModule``, and your own: ``(images, targets)`` or a dict with those two
    keys, where ``images`` is a list or a stack of RGB images in 0..1 and ``targets`` is as torchvision's.

    Args:
        attack: Such as ``LGP()``.
        victim: The detector, by default the module's ``victim`` attribute.
        stages: When to attack.
    """

    def __init__(
        self, attack: Attack, victim: Victim | None = None, stages: Collection[Stage] = get_args(Stage)
    ) -> None:
        if not isinstance(attack, Attack):
            raise InputError(f"expected an attack such as LGP(), not {attack!r}")
        if not stages or not set(stages) <= set(get_args(Stage)):
            raise InputError(f"stages must be a list from {get_args(Stage)}, not {stages!r}")
        self.attack, self.victim, self.stages = attack, victim, stages
        self._borrowed: list[tuple[Tensor, Tensor]] = []

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._swap("train", pl_module, batch)

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: int) -> None:
        self._swap("validate", pl_module, batch)

    def on_test_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: int) -> None:
        self._swap("test", pl_module, batch)

    def on_predict_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: int) -> None:
        self._swap("predict", pl_module, batch)

    def _swap(self, stage: Stage, module: LightningModule, batch: Any) -> None:
        if stage not in self.stages:
            return
        victim = self.victim or getattr(module, "victim", None)
        if not isinstance(victim, Victim):
            raise InputError("give AttackCallback a victim, or give the module a Victim as its `victim` attribute")
        if not isinstance(batch, Batch):
            self._swap_foreign(victim, batch)
        elif not isinstance(module, RobustnessModule):
            self._swap_samples(victim, batch.samples, DEFAULT_THRESHOLD)
        elif stage in ("validate", "test"):
            # Only there is a failed image sure to be left out and reported; elsewhere it must raise at once.
            self._swap_or_mark(victim, batch.samples, module.threshold)
        else:
            self._swap_samples(victim, batch.samples, module.threshold)

    def _swap_samples(self, victim: Victim, samples: Sequence[Sample], threshold: float) -> None:
        targets = [labels_of(sample, victim, threshold) for sample in samples]
        # A loader that is a list hands out the same samples every epoch.
        clean = [sample.image if sample.clean is None else sample.clean for sample in samples]
        for sample, original, outcome in zip(samples, clean, self.attack.run(victim, clean, targets), strict=True):
            sample.clean, sample.image, sample.cost = original, outcome.image, outcome.cost

    def _swap_or_mark(self, victim: Victim, samples: Sequence[Sample], threshold: float) -> None:
        try:
            return self._swap_samples(victim, samples, threshold)
        except Exception as error:  # noqa: BLE001 - recorded on the sample, and raised at the epoch's end
            cause = describe(error)
        if len(samples) == 1:
            samples[0].failure = cause
        else:
            for sample in samples:
                self._swap_or_mark(victim, [sample], threshold)
        return None

    def _swap_foreign(self, victim: Victim, batch: Any) -> None:
        if isinstance(batch, Mapping) and {"images", "targets"} <= batch.keys():
            images, targets = batch["images"], batch["targets"]
        elif isinstance(batch, list | tuple) and len(batch) >= 2:
            images, targets = batch[:2]
        else:
            raise InputError("a batch must be (images, targets), or a dict with those two keys")
        adversarial = self.attack(victim, images, targets)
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
            self._borrowed.append((tensor, tensor.detach()))
            tensor.data = replacement.to(tensor.dtype)

    def _give_back(self, *_: Any) -> None:
        while self._borrowed:
            tensor, original = self._borrowed.pop()
            tensor.data = original

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _give_back  # type: ignore[assignment]
    on_exception = _give_back  # type: ignore[assignment]
