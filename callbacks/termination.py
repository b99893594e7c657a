"""The callback that keeps a terminated run from passing for a finished one."""

import signal

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

_STATUS = 128 + signal.SIGTERM


class FailWhenTerminated(Callback):
    """Lightning answers SIGTERM by exiting with status 0, and forgets one that comes during the last batch."""

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):
            exception.code = _STATUS

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.received_sigterm:
            raise SystemExit(_STATUS)
