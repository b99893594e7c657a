"""The robustness gate as a callback."""

from lgp_robust.callbacks.termination import FailWhenTerminated
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

from lgp_robust.analysis.gate import Gate, Verdict
from lgp_robust.errors import InputError
from lgp_robust.results.scoreboard import Scoreboard


class GateCallback(FailWhenTerminated):
    """Raises ``GateFailedError`` from ``Trainer.validate`` and ``Trainer.test`` if the model fails the gate.

    It judges the module's ``Robustness`` metric, or a ``RobustnessModule``. Validation within ``fit`` is not judged.

    Attributes:
        verdict: The latest.
    """

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.verdict: Verdict | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        boards = [module for module in pl_module.modules() if isinstance(module, Scoreboard)]
        if len(boards) != 1:
            raise InputError(f"the gate needs a module with one Robustness metric, and this has {len(boards)}")
        (self._board,), self.verdict = boards, None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        # Lightning skips a loop without batches, hooks and all.
        if stage in (TrainerFn.VALIDATING, TrainerFn.TESTING) and self.verdict is None:
            raise InputError("the gate had nothing to judge, because the loader gave no batch")

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning resets only a metric that is logged, and not after this callback has raised.
        self._board.reset()

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING:
            self.verdict = self.gate.judge(self._board.summary())
            self.verdict.enforce()

    on_validation_epoch_start = on_test_epoch_start
    on_validation_epoch_end = on_test_epoch_end
