"""The Trainer that the commands run, on one device or on many."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy

from lgp_robust.callbacks.termination import FailWhenTerminated
from lgp_robust.cli.folder import is_main_process
from lgp_robust.errors import InputError
from lgp_robust.victims import Victim


def check_devices(devices: int) -> None:
    if devices > (most := torch.cuda.device_count() or os.cpu_count() or 1):
        raise InputError(f"--devices is {devices}, but this machine has {most}")


def barrier() -> None:
    """Wait for the other processes, if there are any."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()


@cache
def _die_together() -> None:
    """Lightning's workers outlive a main process that is killed or fails, and would go on writing to its folder."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(2)

    if not is_main_process():
        threading.Thread(target=watch, daemon=True).start()


def trainer(devices: int, callbacks: Sequence[Callback], plugins: Sequence[Any] = (), **options: Any) -> Trainer:
    """Under torchrun, the numbers of devices and machines are torchrun's."""
    elastic, nodes = TorchElasticEnvironment.detect(), 1
    if elastic:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // devices
    # In evaluation processes meet only at the end, where one may wait for hours. Batches without objects leave
    # some weights without a gradient.
    strategy = DDPStrategy(timeout=timedelta(days=7), find_unused_parameters=True) if devices * nodes > 1 else "auto"
    if devices > 1 and not elastic:
        _die_together()
    quiet: dict[str, Any] = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(
        # Not "auto": Apple's GPUs lack the float64 that the metrics use.
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=devices,
        num_nodes=nodes,
        strategy=strategy,
        # Without this, a SLURM or MPI job around the run would be taken for its own cluster.
        plugins=[TorchElasticEnvironment() if elastic else LightningEnvironment(), *plugins],
        callbacks=[*callbacks, FailWhenTerminated()],
        inference_mode=False,
        **quiet | options,
    )


@contextmanager
def left_as_found(victim: Victim) -> Iterator[None]:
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
def quiet_lightning() -> Iterator[None]:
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
