"""The LightningModule around a victim."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from lgp_robust.errors import AttackError, InputError, describe
from lgp_robust.metrics.fid import FidWeights
from lgp_robust.metrics.matching import Rule, rule_for
from lgp_robust.results import Results
from lgp_robust.results.scoreboard import Scoreboard
from lgp_robust.results.scored import Record
from lgp_robust.structures import Batch, Detections, Objects, Sample
from lgp_robust.training.optimisation import Optimisation
from lgp_robust.victims import TrainableVictim, Victim
from lgp_robust.victims.quick import autocast_in_trunk
from lgp_robust.victims.tiled import TiledVictim

DEFAULT_THRESHOLD = 0.5
_NAMES_PER_CAUSE = 10


class IncompleteRunError(AttackError):
    """Some images failed. ``results`` holds the figures for the others, and every cause."""

    def __init__(self, results: Results) -> None:
        by_cause = defaultdict(list)
        for name, cause in results.failures.items():
            by_cause[cause].append(name)
        lines = [
            f"  {', '.join(names[:_NAMES_PER_CAUSE])}{', ...' * (len(names) > _NAMES_PER_CAUSE)}: {cause}"
            for cause, names in by_cause.items()
        ]
        failed = len(results.failures)
        super().__init__("\n".join([f"{failed} of {failed + results.images} images failed:", *lines]))
        self.results = results


class RobustnessModule(LightningModule):
    """Scores a victim on clean and attacked images, and trains it on whatever the batch holds.

    It makes no adversarial images itself: ``AttackCallback`` swaps them in. After each validation or test epoch
    the figures are in ``results``, and the main ones are logged, as ``val/adversarial/map50`` and so on. An epoch
    without an attack logs only the clean ones.

    Args:
        victim: The detector.
        threshold: The operating threshold: for objects hidden, detections invented, and stand-in labels.
        scored: The labels that the data has at all, where those are fewer than the victim's.
        ap_rule: By default ``dota`` for rotated boxes and ``coco`` for horizontal ones.
        max_detections: COCO's cap per image and class.
        fid: Which Inception weights to measure FID with, if any.
        learning_rate: AdamW's, for ``fit``.
        optimisation: In place of that: a schedule, and which weights learn.
    """

    def __init__(
        self,
        victim: Victim,
        *,
        threshold: float = DEFAULT_THRESHOLD,
        scored: Sequence[int] | None = None,
        ap_rule: Rule | None = None,
        max_detections: int = 100,
        fid: FidWeights | None = None,
        learning_rate: float = 1e-4,
        optimisation: Optimisation | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(victim, Victim):
            raise InputError(f"expected a Victim, not {type(victim).__name__}: use load_victim(model)")
        self.victim = victim
        self.threshold = threshold
        self.learning_rate = learning_rate
        self.optimisation = optimisation
        rule = ap_rule or rule_for(victim.box_type)
        self.scoreboard = Scoreboard(victim.classes, rule, max_detections, threshold, scored, fid)
        self.results: Results | None = None

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.optimisation is not None:
            self.optimisation.prepare(self._trainable())

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        victim, samples = self._trainable(), _samples(batch)
        targets = [labels_of(sample, victim, self.threshold) for sample in samples]
        with autocast_in_trunk(victim, self.device):
            loss = victim.loss([sample.image for sample in samples], targets).total
        # In float16 the scaler skips a batch that overflows.
        if not loss.isfinite() and self.trainer.precision != "16-mixed":
            raise InputError(f"the training loss is {loss.item()} at step {self.global_step}; lower the learning rate")
        self.log("train/loss", loss, batch_size=len(batch), prog_bar=True)
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        if self.optimisation is not None:
            return self.optimisation.optimizer(self._trainable())
        return torch.optim.AdamW([p for p in self.victim.parameters() if p.requires_grad], self.learning_rate)

    def on_validation_model_eval(self) -> None:
        """A victim sets its own modes. ``eval()`` would also make some backbones freeze their first layers again."""

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Record]:
        """Each image's record, by name."""
        records: dict[str, Record] = {}
        for sample in _samples(batch):
            try:
                records[sample.name] = sample.failure or self.scoreboard.measure(sample, *self._both_detections(sample))
            except Exception as error:  # noqa: BLE001 - the other images go on, and the epoch's end raises
                records[sample.name] = sample.failure = describe(error)
            self.scoreboard.update(sample.name, records[sample.name])
        return records

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Record]:
        return self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch, batch_idx: int) -> list[dict[str, Tensor]]:
        """Each image's ``boxes``, ``scores`` and ``labels``."""
        return [dict(vars(found)) for found in self.victim.detect([sample.image for sample in _samples(batch)])]

    def on_validation_epoch_start(self) -> None:
        self.scoreboard.reset()
        self.scoreboard.attack = None

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def on_validation_epoch_end(self) -> None:
        self._finish("val")

    def on_test_epoch_end(self) -> None:
        self._finish("test")

    def _trainable(self) -> TrainableVictim:
        victim = self.victim.victim if isinstance(self.victim, TiledVictim) else self.victim
        if not isinstance(victim, TrainableVictim):
            raise InputError(f"{type(victim).__name__} cannot be trained, as it is not a TrainableVictim")
        return victim

    def _both_detections(self, sample: Sample) -> tuple[Detections, Detections]:
        labels_of(sample, self.victim, self.threshold)
        before = _clean_detections(sample, self.victim)
        # The weights may have trained by the time this sample comes round again.
        sample.clean_detections = None
        if sample.clean is None or torch.equal(sample.clean, sample.image):
            return before, before
        return before, self.victim.detect([sample.image], rounded=not sample.unrounded)[0]

    def _finish(self, stage: str) -> None:
        self.results = results = self.scoreboard.summary()
        if results.failures:
            raise IncompleteRunError(results)
        # Clean figures under the attacked ones' names would make the model look safe.
        prefix = "" if self.scoreboard.attack is not None or results.quality.changed else "clean/"
        figures = {f"{stage}/{name}": value for name, value in results.headline().items() if name.startswith(prefix)}
        # Every process has the same figures, so the mean that sync_dist takes changes nothing.
        self.log_dict(figures, sync_dist=True)


def labels_of(sample: Sample, victim: Victim, threshold: float) -> Objects:
    """The sample's objects. Where the data has none, confident clean detections stand in from now on."""
    if sample.objects is None:
        found = _clean_detections(sample, victim).confident(threshold)
        found = found[victim.box_type.areas(found.boxes) > 0]
        sample.objects, sample.model_labelled = Objects.of(found.boxes, found.labels), True
    return sample.objects


def _clean_detections(sample: Sample, victim: Victim) -> Detections:
    if sample.clean_detections is None:
        (sample.clean_detections,) = victim.detect([sample.image if sample.clean is None else sample.clean])
    return sample.clean_detections


def _samples(batch: object) -> list[Sample]:
    if not isinstance(batch, Batch):
        raise InputError(f"RobustnessModule takes the batches of DetectionDataModule, not a {type(batch).__name__}")
    return batch.samples
