"""The callback that records each finished image, and leaves out those of an earlier attempt."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lgp_robust.data.datamodule import DetectionDataModule
from lgp_robust.results.journal import Journal
from lgp_robust.results.scored import Scored


class Resume(Callback):
    """Callbacks cannot skip a batch, so it filters the data. List it after whatever else writes an image's files.

    Args:
        intact: Whether a recorded image's other files are still there.

    Attributes:
        earlier: The records that were found.
    """

    def __init__(self, journal: Journal, data: DetectionDataModule, intact: Callable[[str], bool]) -> None:
        self.journal, self.data, self.intact = journal, data, intact
        self.earlier: dict[str, Scored] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        names = [record.name for record in self.data.dataset.records]
        # One process looks for all, or a quick one's new records would give a slow one another split of the work.
        found = self.journal.read(filter(self.intact, names)) if trainer.is_global_zero else {}
        self.earlier = trainer.strategy.broadcast(found)
        self.data.dataset = self.data.dataset.named(set(names) - self.earlier.keys())

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        for name, record in outputs.items():
            if isinstance(record, Scored):
                self.journal.write(name, record)
