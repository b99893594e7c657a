"""A progress bar that counts images."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from lgp_robust.data.datamodule import DetectionDataModule
from lgp_robust.structures import Batch


class ImageProgress(Callback):
    """Shows, on standard error, how many of the images a test run has finished, an earlier attempt's included."""

    def __init__(self, label: str, data: DetectionDataModule) -> None:
        self.label, self.data, self.total = label, data, len(data.dataset)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        done = self.total - len(self.data.dataset)
        self.bar = tqdm(
            desc=self.label, total=self.total, initial=done, unit="image", disable=not trainer.is_global_zero
        )

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: int
    ) -> None:
        self.bar.update(min(len(batch) * trainer.world_size, self.total - self.bar.n))

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()
