"""mmengine's checkpoints: weights and class names, wrapped in training logs that are not needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lgp_robust.victims.checkpoint import load_weights, read_checkpoint, weights_in
from lgp_robust.victims.openmmlab.patches import steerable_convolutions

# What a Runner pickles into its logs and schedules. Allowing the real `getattr` would allow any code.
_BOOKKEEPING = (
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
)


class _Discarded:
    """Stands in for a pickled object, and keeps nothing of it."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read(path: Path, *, trust: bool) -> tuple[dict[str, Tensor], Sequence[str] | None]:
    """A checkpoint's state dict, and its class names if it has them."""
    checkpoint = read_checkpoint(path, trust=trust, allowed=[(_Discarded, name) for name in _BOOKKEEPING])
    state = weights_in(checkpoint)
    meta: Mapping[str, Any] = checkpoint.get("meta") or {} if isinstance(checkpoint, Mapping) else {}
    described = {key.lower(): value for key, value in {**meta, **(meta.get("dataset_meta") or {})}.items()}
    classes = described.get("classes")
    return state, classes if isinstance(classes, list | tuple) else None


def load(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load every weight, and leave the model in evaluation mode."""
    # e2cnn holds expanded filters only in evaluation mode, and works them out again on entering it.
    steerable = steerable_convolutions(model.modules())
    for convolution in steerable:
        convolution.train()
    derived = (".filter", ".expanded_bias") if steerable else ()
    # Published checkpoints carry mmdet 2's EMA copies, and normalisation constants that the config now sets.
    unused = ("ema_", "data_preprocessor.")
    own = model.state_dict()
    kept = {
        key: value
        for key, value in state.items()
        if key in own or not (key.startswith(unused) or key.endswith(derived))
    }
    load_weights(model, kept)
    with torch.no_grad():
        model.eval()
