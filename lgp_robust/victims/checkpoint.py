"""Checkpoints: read without running their code, and loaded and written whole or not at all."""

import argparse
import io
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from lgp_robust.errors import InputError
from lgp_robust.writing import write_bytes

# Where weights are saved by mmengine and Lightning, torchvision's references, and PyTorch's tutorials.
_WEIGHT_KEYS = ("state_dict", "model", "model_state_dict")


def read_checkpoint(path: Path, *, trust: bool = False, allowed: Iterable[Any] = ()) -> Any:
    """Read a ``torch.save`` or safetensors file onto the CPU.

    Args:
        path: The file.
        trust: Run whatever code the file's pickle names.
        allowed: The framework's own classes, which may be rebuilt without ``trust``; each may be paired with
            the name that files use for it.
    """
    if not path.is_file():
        raise InputError(f"checkpoint {path} does not exist")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        # Training scripts, torchvision's among them, save their arguments beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace, *_without_constructors(allowed)]):
            return torch.load(path, map_location="cpu", weights_only=not trust)
    except (ImportError, AttributeError) as error:
        raise InputError(f"checkpoint {path} needs code that is not installed: {error}") from error
    except Exception as error:  # a damaged pickle can raise anything
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"checkpoint {path} would run code when loaded ({refused[1]}). "
                "If you trust its source, pass --trust-checkpoint."
            ) from error
        raise InputError(f"{path} is damaged, or is not a PyTorch or safetensors checkpoint") from error


def write_checkpoint(path: Path, content: object) -> Path:
    # Through memory, because torch reports a full disk as an internal error.
    torch.save(content, buffer := io.BytesIO())
    write_bytes(path, buffer.getvalue())
    return path


def refused_names(path: Path) -> list[str]:
    """The classes and functions in a file that torch would not rebuild by itself. Nothing is run."""
    try:
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:  # noqa: BLE001 - read_checkpoint says what is wrong with the file
        return []


def _without_constructors(allowed: Iterable[Any]) -> Iterator[Any]:
    """Let layers be restored from their state, but not be called: some constructors download, or ``eval``."""
    for entry in allowed:
        kind, name = entry if isinstance(entry, tuple) else (entry, f"{entry.__module__}.{entry.__qualname__}")
        if isinstance(kind, type) and issubclass(kind, nn.Module):
            yield _blank(kind, name), name
            # Torch sets the state only of listed classes. No pickle can spell a name with a line break.
            yield kind, f"{name}\n"
        else:
            yield entry


def _blank(kind: type, name: str) -> type:
    def new(_: type, *arguments: object) -> object:
        if arguments:
            raise pickle.UnpicklingError(f"GLOBAL {name}")
        return object.__new__(kind)

    return type(kind.__name__, (), {"__new__": new})


def weights_in(checkpoint: Any) -> dict[str, Tensor]:
    """The state dict inside whatever a training script saved."""
    if isinstance(checkpoint, nn.Module):
        return dict(checkpoint.state_dict())
    if isinstance(checkpoint, Mapping):
        if checkpoint and all(isinstance(value, Tensor) for value in checkpoint.values()):
            return dict(checkpoint)
        for key in _WEIGHT_KEYS:
            if isinstance(checkpoint.get(key), Mapping | nn.Module):
                return weights_in(checkpoint[key])
    raise InputError(f"the checkpoint holds no state dict, at its top or under {', '.join(_WEIGHT_KEYS)}")


def load_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load every weight, or raise an error that says what differs. A wrapper's prefix is dropped."""
    expected = model.state_dict()
    weights = without_prefix(dict(weights), expected)
    shapes = [(key, value.shape, expected[key].shape) for key, value in weights.items() if key in expected]
    require_fit(reshaped=[each for each in shapes if each[1] != each[2]])
    # Modules rename the keys of their own older versions while loading, so ask them rather than compare.
    require_fit((), *model.load_state_dict(weights, strict=False))


def require_fit(
    reshaped: Sequence[tuple[str, Sequence[int], Sequence[int]]], missing: Sequence[str] = (), extra: Sequence[str] = ()
) -> None:
    """Say how a checkpoint differs from a model, if it does. ``reshaped`` has each key with its two shapes."""
    if reshaped:
        listed = [f"{key} is {list(found)}, not {list(wanted)}" for key, found, wanted in reshaped]
        raise InputError(f"the checkpoint is for another class count or architecture: {_some(listed)}")
    problems = [
        f"{kind} {_some(weights)}"
        for kind, keys in (("lacks", missing), ("has extra", extra))
        if (weights := [key for key in keys if not key.endswith("num_batches_tracked")])
    ]
    if problems:
        raise InputError(f"the checkpoint does not fit the model: it {', and '.join(problems)}")


def without_prefix(weights: dict[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop what DDP (``module.``), torch.compile or a LightningModule put before every key."""
    stripped = weights
    while not stripped.keys() & expected.keys():
        if len({key.partition(".")[0] for key in stripped}) != 1 or not all("." in key for key in stripped):
            return weights
        stripped = {key.partition(".")[2]: value for key, value in stripped.items()}
    return stripped


def _some(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if len(items) > 3 else "")
