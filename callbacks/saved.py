"""The callback that swaps in adversarial images that were saved earlier."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lgp_robust.data import Dataset, output_names
from lgp_robust.structures import Batch, from_bytes


class SavedImages(Callback):
    """Replaces each test image with its file in a folder. An ``AttackCallback`` after it goes on from there.

    Attributes:
        dataset: The same records, with the saved files as their images.
    """

    def __init__(self, folder: Path, dataset: Dataset) -> None:
        exported = output_names([record.name for record in dataset.records])
        self.records = {}
        for record in dataset.records:
            # Other tools keep the original names.
            ours, theirs = folder / exported[record.name], folder / record.name
            found = theirs if not ours.is_file() and theirs.is_file() else ours
            self.records[record.name] = replace(record, path=found)
        self.dataset = replace(dataset, records=tuple(self.records.values()))

    def on_test_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, *_: Any) -> None:
        for sample in batch.samples:
            sample.clean = sample.image
            sample.image = sample.start = from_bytes(self.records[sample.name].load()).to(sample.image.device)
