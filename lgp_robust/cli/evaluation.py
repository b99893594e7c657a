"""One evaluation, from data and a model to results: the only place where all the parts are wired together."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy

from lgp_robust.attacks import Attack
from lgp_robust.callbacks import AttackCallback, ImageExport
from lgp_robust.callbacks.progress import ImageProgress
from lgp_robust.cli import folder, parts, provenance
from lgp_robust.cli.arguments import DEFAULT_ATTACK, checked
from lgp_robust.cli.options import Options
from lgp_robust.data import Dataset
from lgp_robust.data.datamodule import DetectionDataModule
from lgp_robust.errors import InputError
from lgp_robust.module import IncompleteRunError, RobustnessModule
from lgp_robust.results import Results
from lgp_robust.victims import Victim


def evaluate(
    model: object,
    data: str | Path | Dataset | None = None,
    attack: str | Attack = DEFAULT_ATTACK,
    **options: Any,
) -> Results:
    """Attack a detector, and measure it on the clean and on the attacked images.

    Args:
        model: A spec such as ``"hf:facebook/detr-resnet-50"``, a supported framework's model, or a Victim.
        data: A data set or its path; None for the demo photographs.
        attack: A name, or an attack such as ``LGP(steps=10)``.
        options: Those of the command line, such as ``budget="linf:2"`` or ``resize="none"``. Nothing is
            written unless ``out`` is given.

    Raises:
        InputError: Before any image is attacked.
        IncompleteRunError: After the last image, if some failed. It holds the results for the others.
    """
    plain = {name: str(value) if isinstance(value, os.PathLike) else value for name, value in options.items()}
    settings = Options(**checked(Options, plain, ""), data=None if isinstance(data, Dataset | None) else Path(data))
    dataset = data if isinstance(data, Dataset) else None
    return run(model, {}, parts.build_attack(attack, settings), settings, dataset)


def run(
    model: object,
    model_options: Mapping[str, Any],
    attack: Attack,
    options: Options,
    dataset: Dataset | None = None,
) -> Results:
    if options.save_images and options.out is None:
        raise InputError("save_images needs a folder: give out")
    if options.devices > (most := torch.cuda.device_count() or os.cpu_count() or 1):
        raise InputError(f"--devices is {options.devices}, but this machine has {most}")
    dataset = parts.build_dataset(options) if dataset is None else dataset
    dataset = (dataset.counting_difficult() if options.count_difficult else dataset).limited(options.limit)
    dataset.verify()
    victim = parts.build_victim(model, options, model_options)
    dataset = dataset.for_model(victim.classes, victim.box_type, options.class_map)
    victim = parts.tiled(victim, dataset, options)

    module = RobustnessModule(
        victim,
        threshold=options.threshold,
        scored=dataset.scored,
        ap_rule=options.ap_rule,
        max_detections=options.max_detections,
        fid=options.fid,
    )
    config = provenance.config(model, model_options, attack, options)
    callbacks: list[Callback] = [AttackCallback(attack)]
    if options.progress:
        callbacks.append(ImageProgress(attack.name, len(dataset)))
    if options.out is not None and options.save_images:
        callbacks.append(ImageExport(options.out / folder.IMAGES, [record.name for record in dataset.records]))
    if options.out is not None and is_main_process():
        folder.prepare(options.out, config, [record.path for record in dataset.records], options.save_images)

    with _quiet_lightning(), _left_as_found(victim), suppress(IncompleteRunError):
        _trainer(callbacks, options.devices).test(
            module, DetectionDataModule(dataset, options.batch_size), verbose=False
        )
    assert module.results is not None
    results = replace(
        module.results,
        settings=config,
        identity=provenance.identity(victim, attack, config, module.results),
        notes=provenance.notes(victim, dataset, attack, module.results),
    )
    if options.out is not None and is_main_process():
        results.save(options.out / folder.RESULTS)
    if not is_main_process():
        # Lightning kills the main process, which has the results to write, as soon as another exits with an error.
        return results
    if results.failures:
        raise IncompleteRunError(results)
    if results.nothing_to_attack == results.images:
        cause = (
            "the labels hold no object"
            if dataset.labelled
            else f"no detection reaches --threshold {options.threshold:g}"
        )
        raise InputError(f"nothing was attacked, because {cause}")
    return results


def is_main_process() -> bool:
    """Lightning starts its other processes by running the program again, with this variable set."""
    return os.environ.get("LOCAL_RANK", "0") == "0"


def _trainer(callbacks: list[Callback], devices: int) -> Trainer:
    return Trainer(
        # Not "auto": Apple's GPUs lack the float64 that the metrics use.
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=devices,
        # Processes meet only at the end, where one may wait for hours.
        strategy=DDPStrategy(timeout=timedelta(days=7)) if devices > 1 else "auto",
        # Without this, a SLURM or MPI job around the run would be taken for its own cluster.
        plugins=[LightningEnvironment()],
        callbacks=callbacks,
        inference_mode=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


@contextmanager
def _left_as_found(victim: Victim) -> Iterator[None]:
    """Lightning clears gradients, leaves every model on the CPU, and after an error leaves it in evaluation mode."""
    device = next((parameter.device for parameter in victim.parameters()), None)
    modes = [(module, module.training) for module in victim.modules()]
    states = [(parameter, parameter.requires_grad, parameter.grad) for parameter in victim.parameters()]
    victim.zero_grad()
    try:
        yield
    finally:
        victim.to(device)
        for module, training in modes:
            module.training = training
        for parameter, requires_grad, gradient in states:
            parameter.requires_grad, parameter.grad = requires_grad, gradient


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its advice is about a Trainer that the user never sees."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
