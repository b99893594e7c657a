"""A recipe as a run of ``Trainer.fit``."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lgp_robust.attacks import Attack, Budget, LGPFast, NoAttack
from lgp_robust.boxes import ROTATED
from lgp_robust.callbacks import AttackCallback
from lgp_robust.callbacks.best import KeepBest
from lgp_robust.callbacks.replay import Replay
from lgp_robust.callbacks.schedule import Schedule
from lgp_robust.callbacks.seeding import SeedBatches
from lgp_robust.cli import folder, launch, parts
from lgp_robust.cli.recipe import Recipe
from lgp_robust.data import Dataset
from lgp_robust.data.augmentation import Augmentation
from lgp_robust.errors import InputError
from lgp_robust.module import RobustnessModule
from lgp_robust.training.batches import Batches, TrainingData
from lgp_robust.training.optimisation import Optimisation
from lgp_robust.victims import TrainableVictim
from lgp_robust.victims.checkpoint import write_checkpoint
from lgp_robust.victims.quick import has_bfloat16
from lgp_robust.victims.tiled import TiledVictim

LOGS = "logs"
_LOGGERS = {"csv": "lightning.pytorch.loggers.CSVLogger", "tensorboard": "lightning.pytorch.loggers.TensorBoardLogger"}


class Fitting:
    """Making one checks the recipe against the model and the data; ``run`` trains."""

    def __init__(
        self,
        victim: TrainableVictim,
        train: Dataset,
        validation: Dataset,
        attacks: Sequence[Attack],
        budget: Budget,
        recipe: Recipe,
        out: Path,
    ) -> None:
        self.recipe, self.out = recipe, out
        seed, batches = recipe.seed or 0, recipe.round_steps * recipe.rounds
        self.robust = not all(isinstance(attack, NoAttack) for attack in attacks)
        self.callbacks: list[Callback] = [
            SeedBatches(seed),
            _adversary(attacks, victim, recipe, Schedule(recipe.share, round(recipe.budget_warmup * batches))),
            AttackCallback(LGPFast(budget=budget, steps=recipe.val_steps), stages=["validate"]),
        ]
        optimisation = Optimisation(
            steps=batches // recipe.accumulate,
            learning_rate=recipe.learning_rate,
            backbone_rate=recipe.backbone_rate,
            weight_decay=recipe.weight_decay,
            freeze_norms=recipe.freeze_norms,
            unfreeze_backbone=recipe.unfreeze_backbone,
        )
        if recipe.crop is None and isinstance(scenes := parts.tiled(victim, train, recipe), TiledVictim):
            # A scene is detected tile by tile, so that is the size to learn at.
            recipe = replace(recipe, crop=scenes.tile)
        self.module = RobustnessModule(
            parts.tiled(victim, validation, recipe),
            threshold=recipe.threshold,
            scored=validation.scored,
            ap_rule=recipe.ap_rule,
            max_detections=recipe.max_detections,
            optimisation=optimisation,
        )
        own = Batches(train, _augmentation(train, recipe), recipe.batch_size, recipe.round_steps, recipe.replay, seed)
        self.data = TrainingData(own, validation, recipe.workers)
        self.logger = _logger(recipe.logger, out)

    def run(self, tell: Callable[[str], None]) -> KeepBest:
        """Train, from the last finished round if there is one, and leave the best weights in the victim."""
        recipe, last = self.recipe, self.out / folder.UNFINISHED / "last.ckpt"
        best = KeepBest(recipe.clean_floor, self.robust, tell)
        saver = ModelCheckpoint(last.parent, last.stem, save_on_train_epoch_end=True, enable_version_counter=False)
        with launch.quiet_lightning():
            trainer = launch.trainer(
                recipe.devices,
                plugins=[_WholeCheckpoints()],
                callbacks=[*self.callbacks, best, saver],
                enable_checkpointing=True,
                enable_progress_bar=recipe.progress,
                logger=self.logger,
                log_every_n_steps=min(10, recipe.round_steps // recipe.accumulate),
                max_epochs=recipe.rounds,
                reload_dataloaders_every_n_epochs=1,
                num_sanity_val_steps=0,
                accumulate_grad_batches=recipe.accumulate,
                gradient_clip_val=recipe.clip or None,
                precision=recipe.precision or _quickest_precision(),
            )
            if not (resumed := last.is_file()):
                trainer.validate(self.module, self.data, verbose=False)
            trainer.fit(self.module, self.data, ckpt_path=last if resumed else None, weights_only=True)
        self.module.victim.load_state_dict(best.weights)
        self.module.victim.eval().zero_grad()
        return best


class _WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own moves the file in from the temporary folder, which across disks is a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)


def _adversary(attacks: Sequence[Attack], victim: TrainableVictim, recipe: Recipe, schedule: Schedule) -> Callback:
    for attack in attacks:
        attack.check(victim)
    if recipe.replay == 1:
        return AttackCallback(attacks, victim, ["train"], schedule=schedule)
    if len(attacks) > 1:
        raise InputError("--replay takes one attack, which is pgd")
    return Replay(attacks[0], recipe.replay, schedule)  # type: ignore[arg-type]


def _augmentation(train: Dataset, recipe: Recipe) -> Augmentation:
    rotated = train.box_type is ROTATED
    if recipe.turn == "any" and not rotated:
        raise InputError("--turn any needs rotated boxes, as a turned horizontal box no longer fits its object")
    turn = recipe.turn or ("any" if rotated and recipe.crop else "quarter" if train.format == "dota" else "none")
    return Augmentation(recipe.crop, turn, recipe.flip)


def _quickest_precision() -> Literal["bf16-mixed", "32"]:
    return "bf16-mixed" if has_bfloat16(torch.device("cuda" if torch.cuda.is_available() else "cpu")) else "32"


def _logger(given: Any, out: Path) -> Logger:
    if isinstance(given, Logger):
        return given
    if given is None or (isinstance(given, str) and given in _LOGGERS):
        given = {"class_path": _LOGGERS[given or "csv"], "init_args": {"save_dir": out, "name": LOGS}}
    try:
        logger: Logger = pkgutil.resolve_name(given["class_path"])(**given.get("init_args", {}))
    except (TypeError, KeyError, AttributeError, ValueError, ImportError) as error:
        usage = "--logger is csv, tensorboard or {class_path: ..., init_args: ...}"
        raise InputError(f"{usage}; cannot make {given!r}: {error}") from error
    return logger
