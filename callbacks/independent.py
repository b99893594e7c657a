"""The callback that lets the processes of a test run work without regard to each other."""

import signal
import sys
import threading
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lgp_robust.structures import Batch


class Independent(Callback):
    """List it first. It does nothing where there is one process."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's handler broadcasts, to processes that are not listening. It puts the earlier one back itself.
        if trainer.world_size > 1 and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(2))

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, *_: Any
    ) -> None:
        """Empties the batches that the sampler repeats, so that an image's record and file are one process's."""
        assert trainer.test_dataloaders is not None
        if batch_idx * trainer.world_size + trainer.global_rank >= len(trainer.test_dataloaders.dataset):
            batch.samples.clear()
