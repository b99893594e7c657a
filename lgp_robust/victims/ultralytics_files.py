"""Ultralytics' checkpoints, read without running their code."""

import importlib
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from pickle import UnpicklingError
from typing import Any

import numpy as np
from torch import nn
from ultralytics.utils import IterableSimpleNamespace

from lgp_robust.victims.checkpoint import read_checkpoint, refused_names
from lgp_robust.victims.loading import Source

_PICKLED_MODULES = (
    "torch.nn.modules.",
    "ultralytics.nn.",
    "ultralytics.utils.loss.",
    "ultralytics.utils.tal.",
)


def read_pickled(path: Path, source: Source) -> Any:
    """Ultralytics pickles whole models: allow the layers that the file names, and plain values."""
    scalar = np.float64().__reduce__()[0]
    allowed: list[Any] = [
        (_own_method, "builtins.getattr"),
        *((IterableSimpleNamespace, f"ultralytics.{at}.IterableSimpleNamespace") for at in ("utils", "yolo.utils")),
        *((scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
        np.dtype,
        np.dtypes.Float64DType,
        (PurePosixPath, "pathlib.PosixPath"),
        (PureWindowsPath, "pathlib.WindowsPath"),
        PurePosixPath,
        PureWindowsPath,
    ]
    for name in refused_names(path):
        if name.startswith(_PICKLED_MODULES):
            module, _, attribute = name.rpartition(".")
            with suppress(ImportError, AttributeError):
                found = getattr(importlib.import_module(module), attribute)
                if isinstance(found, type) and (issubclass(found, nn.Module) or attribute.endswith("Loss")):
                    allowed.append((found, name))
    return read_checkpoint(path, trust=source.trust_checkpoint, allowed=allowed)


def _own_method(layer: object, name: str) -> Any:
    """A fused layer pickles its ``forward`` as a call of ``getattr``, which must not reach anything else."""
    if not isinstance(layer, nn.Module) or name != "forward_fuse":
        raise UnpicklingError("GLOBAL builtins.getattr")
    return getattr(layer, name)
