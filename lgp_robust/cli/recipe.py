"""The options of fine-tuning."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lgp_robust.cli.options import Common, option
from lgp_robust.errors import InputError

# In the same time it hardens more than LGP does, even against LGP: see docs/benchmarks.md.
DEFAULT_TRAINING_ATTACK = "pgd"
DEFAULT_TRAINING_BUDGET = "linf:2"
# Training cannot afford an evaluation's steps.
SHORT_ATTACKS: dict[str, dict[str, Any]] = {
    "pgd": {"steps": 2, "random_start": True},
    "lgp-fast": {"steps": 3, "overtime": 1},
    "lgp": {"steps": 3},
}


@dataclass(frozen=True, kw_only=True)
class Recipe(Common):
    """Those of ``finetune``, besides the model and the attacks."""

    val_data: Path | None = option(None, "What the best checkpoint is chosen on. Unset: a part held out of --data.")
    val_split: str | None = option(None, "Which part of --val-data, or of --data where that is not given.")
    test_data: Path | None = option(None, "What the closing table is measured on. Unset: half of the validation data.")
    hold_out: float = option(0.15, "The share of --data's scenes to hold out, where there is no validation data.")
    val_limit: int = option(100, "The most images to validate on, and to test on.")

    batch_size: int = option(4, "Images per step on each device.")
    steps: int = option(1000, "Batches to train on, on each device, replays included.")
    rounds: int = option(5, "How many times to validate, and to save a point to resume from.")
    learning_rate: float = option(1e-4, "AdamW's peak. It rises for a twentieth of the run, then follows a cosine.")
    backbone_rate: float = option(1.0, "The backbone's learning rate as a share of that; 0 freezes it.")
    weight_decay: float = option(0.05, "AdamW's, on everything but biases and norms.")
    clip: float = option(10.0, "The largest gradient norm; 0 for no limit.")
    freeze_norms: bool = option(True, "Keep BatchNorm's statistics, scales and shifts as they are.")
    unfreeze_backbone: bool = option(True, "Train the early layers too, which frameworks usually freeze.")
    accumulate: int = option(1, "Batches per weight step.")
    precision: Literal[32, "32", "bf16-mixed", "16-mixed"] | None = option(
        None, "Of the detector's trunk. Unset: bf16-mixed where the hardware has it, else 32."
    )

    crop: int | None = option(
        None, "Train on squares of this side, mostly around objects. Unset: whole images or tiles."
    )
    turn: Literal["none", "quarter", "any"] | None = option(
        None, "Random rotation. Unset: any for crops with rotated boxes, quarter for other DOTA data, else none."
    )
    flip: bool = option(True, "Mirror half of the images.")

    share: float = option(1.0, "The share of training images that are attacked.")
    budget_warmup: float = option(0.0, "The share of the run over which the budget grows to its full size.")
    replay: int = option(1, "Over 1: free training. Each batch is repeated, and the noise steps with the weights.")
    clean_floor: float = option(0.9, "The best checkpoint must keep this share of the first clean mAP50.")
    val_steps: int = option(6, "The steps of the lgp-fast attack that validates.")
    test_attack: str = option("lgp-fast", "The attack behind the closing table.")

    workers: int = option(0, "Processes that prepare batches.")
    logger: Any = option(
        None, "csv, tensorboard, or {class_path: ..., init_args: ...} for any of Lightning's. Unset: csv."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("at least 1", 1, math.inf, "val_limit", "steps", "rounds", "accumulate", "replay", "val_steps")
        self.require("0 or more", 0, math.inf, "backbone_rate", "weight_decay", "clip", "workers")
        self.require("from 0 to 1", 0, 1, "budget_warmup", "clean_floor")
        self.require("over 0 and at most 1", 1e-12, 1, "share", "learning_rate")
        self.require("over 0 and under 1", 1e-12, 1 - 1e-12, "hold_out")
        self.require("at least 32", 32, math.inf, "crop")
        if self.steps < self.rounds * math.lcm(self.accumulate, self.replay):
            raise InputError(
                f"--steps {self.steps} is too few for {self.rounds} rounds of whole replays and weight steps"
            )

    @property
    def round_steps(self) -> int:
        """Batches per round: whole replays and whole weight steps, so that nothing is half done at a checkpoint."""
        unit = math.lcm(self.accumulate, self.replay)
        return self.steps // self.rounds // unit * unit
