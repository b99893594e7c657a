"""A progress bar that counts images."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from lgp_robust.structures import Batch


class ImageProgress(Callback):
    """Shows, on standard error, how many of ``total`` images a test run has finished."""

    def __init__(self, label: str, total: int) -> None:
        self.label, self.total = label, total

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = tqdm(desc=self.label, total=self.total, unit="image", disable=not trainer.is_global_zero)

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: int
    ) -> None:
        self.bar.update(min(len(batch) * trainer.world_size, self.total - self.bar.n))

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()
