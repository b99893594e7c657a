"""Finding the batch norms that can be folded into the convolution before them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lgp_robust.victims.altered import Forwards, replaced
from lgp_robust.victims.base import Victim


def is_plain_convolution(module: nn.Module) -> bool:
    """Subclasses and hooks may standardise or recompute the weight, or read the output."""
    hooked = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return type(module) is nn.Conv2d and not hooked


def _is_affine_norm(module: nn.Module) -> bool:
    plain = type(module) in (nn.BatchNorm2d, nn.SyncBatchNorm) or type(module).__name__.endswith("FrozenBatchNorm2d")
    return plain and getattr(module, "running_mean", None) is not None


def trace_folds(victim: Victim, image: Tensor) -> dict[nn.Module, nn.Module]:
    """Pair each convolution with the norm that is its only reader, and that reads nothing else."""
    tracer = _Tracer()
    forwards: Forwards = {
        module: partial(tracer.convolution if is_plain_convolution(module) else tracer.norm, module, module.forward)
        for part in victim.trunk()
        for module in part.modules()
        if is_plain_convolution(module) or _is_affine_norm(module)
    }
    with ExitStack() as stack:
        for context in (torch.no_grad(), replaced(forwards), tracer):
            stack.enter_context(context)
        victim.candidates([image])
    return {
        convolution: norm
        for convolution, (norm, *others) in tracer.readers.items()
        if convolution is not None and norm is not None and not others and tracer.sources[norm] == {convolution}
    }


class _Tracer(TorchFunctionMode):
    """Records who reads each convolution's output. None stands for anything but a convolution or a norm."""

    def __init__(self) -> None:
        super().__init__()
        self.readers: dict[nn.Module | None, set[nn.Module | None]] = defaultdict(set)
        self.sources: dict[nn.Module, set[nn.Module | None]] = defaultdict(set)
        # Holding each output keeps its id from being reused.
        self._outputs: dict[int, tuple[nn.Module, Tensor]] = {}
        self._reader: nn.Module | None = None

    def convolution(self, module: nn.Module, forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        output = forward(features)
        self._outputs[id(output)] = module, output
        return output

    def norm(self, module: nn.Module, forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        self.sources[module].add(self._outputs.get(id(features), (None,))[0])
        self._reader = module
        output = forward(features)
        self._reader = None
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in tree_leaves((args, kwargs)):
            if id(value) in self._outputs:
                self.readers[self._outputs[id(value)][0]].add(self._reader)
        return func(*args, **(kwargs or {}))
