"""The callback that keeps the weights of the best round of fine-tuning."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lgp_robust.module import RobustnessModule
from lgp_robust.training.history import Round, best_round, collapse


class KeepBest(Callback):
    """Its state is part of each checkpoint. Validate once before fitting, to give the floor its reference.

    Args:
        floor: As ``best_round`` takes it, like ``robust``.
        tell: Is given a line for each round, and each warning as it arises.
    """

    def __init__(self, floor: float, robust: bool, tell: Callable[[str], None]) -> None:
        self.floor, self.robust, self.tell = floor, robust, tell
        self.history: list[Round] = []
        self.warnings: list[str] = []
        self.weights: dict[str, Tensor] = {}

    @property
    def best(self) -> Round:
        return best_round(self.history, self.floor, self.robust)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, RobustnessModule)
        results = pl_module.results
        assert results is not None
        latest = Round(trainer.global_step, results.clean.map50 or 0, results.adversarial.map50 or 0)
        self.history.append(latest)
        self.tell(f"step {latest.step}: validation mAP50 is {latest.clean:.3f} clean, {latest.attacked:.3f} attacked")
        if self.robust and not self.warnings and (warning := collapse(self.history)):
            self.warnings.append(warning)
            self.tell(f"WARNING: {warning}")
        if self.history[1:] and self.best == latest:
            self.weights = {name: value.to("cpu", copy=True) for name, value in pl_module.victim.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(map(list, self.history)), "warnings": self.warnings, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = [Round(*each) for each in state_dict["history"]]
        self.warnings, self.weights = state_dict["warnings"], state_dict["weights"]
