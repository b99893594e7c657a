"""Cheaper gradient passes through a victim's trunk, without touching its weights.

Convolutions get private channels-last copies of their weights, with a following batch norm folded in, and run
in bfloat16 where the hardware has instructions for it. Only gradients are taken this way: what is scored comes
from the model as it was loaded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from lgp_robust.victims.altered import Forwards, replaced
from lgp_robust.victims.base import Victim
from lgp_robust.victims.folding import is_plain_convolution, trace_folds

_PROBE_SIZE = 320
# Attention weights per call that are worth holding in memory.
_SMALL_ATTENTION = 1 << 24
# Which norm follows which convolution depends on the architecture alone, so it is traced once per victim.
_FOLDS: WeakKeyDictionary[Victim, dict[nn.Module, nn.Module]] = WeakKeyDictionary()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


class QuickPasses:
    """A snapshot of the victim's present weights, prepared for speed. ``image`` is any image it accepts."""

    def __init__(self, victim: Victim, image: Tensor) -> None:
        trunk = victim.trunk()
        self._forwards: Forwards = {}
        if not trunk or any(p.dtype != torch.float32 for part in trunk for p in part.parameters()):
            return
        convolutions = [module for part in trunk for module in part.modules() if is_plain_convolution(module)]
        # Lightning swaps norms for synchronised ones when training starts.
        if victim not in _FOLDS or not set(_FOLDS[victim].values()) <= set(victim.modules()):
            _FOLDS[victim] = trace_folds(victim, image[:, :_PROBE_SIZE, :_PROBE_SIZE])
        dtype = torch.bfloat16 if has_bfloat16(image.device) else torch.float32
        with victim.evaluating(), torch.no_grad():
            for convolution in convolutions:
                assert isinstance(convolution, nn.Conv2d)
                norm = _FOLDS[victim].get(convolution)
                self._forwards[convolution] = _prepared(convolution, norm, dtype)
                if norm is not None:
                    self._forwards[norm] = _unchanged
        for part in trunk:
            self._forwards[part] = partial(_in_trunk, self._forwards.get(part, part.forward), image.device, dtype)

    @contextmanager
    def active(self) -> Iterator[None]:
        with replaced(self._forwards):
            yield


@contextmanager
def autocast_in_trunk(victim: Victim, device: torch.device) -> Iterator[None]:
    """For training: confine an active autocast to the trunk, as box arithmetic and mmcv's operators need float32."""
    trunk = victim.trunk() if torch.is_autocast_enabled(device.type) else ()
    dtype = torch.get_autocast_dtype(device.type)
    forwards: Forwards = {
        part: partial(_in_trunk, partial(_channels_last, part.forward), device, dtype) for part in trunk
    }
    with torch.autocast(device.type, enabled=False), replaced(forwards):
        yield


def _channels_last(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def converted(tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    return forward(*tree_map_only(Tensor, converted, args), **kwargs)


def _unchanged(features: Tensor) -> Tensor:
    return features


def _in_trunk(forward: Callable[..., Any], device: torch.device, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    reduced = dtype != torch.float32
    attention = _PlainAttention() if reduced and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, dtype if reduced else None, enabled=reduced), attention:
        outputs = forward(*args, **kwargs)
    # mmcv's RoI ops misread channels-last tensors without a word, so none may leave the trunk.
    return tree_map_only(Tensor, _as_usual, outputs)


class _PlainAttention(TorchFunctionMode):
    """On a CPU, two bfloat16 matrix products take half the time of the fused kernel and its backward pass."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3:
            query, key, value = args
            plain = kwargs.get("attn_mask") is None and not any(v for name, v in kwargs.items() if name != "scale")
            if plain and query[..., 0].numel() * key.shape[-2] <= _SMALL_ATTENTION:
                scale = kwargs.get("scale") or query.shape[-1] ** -0.5
                # Softmax ignores what all keys share, and bfloat16 would spend its few digits on that.
                return (query * scale @ (key - key.mean(-2, keepdim=True)).mT).softmax(-1) @ value
        return func(*args, **kwargs)


def _as_usual(tensor: Tensor) -> Tensor:
    return tensor.contiguous().float() if tensor.is_floating_point() else tensor


def _prepared(convolution: nn.Conv2d, norm: nn.Module | None, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    weight, bias = convolution.weight.detach(), convolution.bias
    if norm is not None:
        # Each framework has its own frozen norm, but all are affine: two points give the line.
        probes = weight.new_tensor([0.0, 1024.0]).view(2, 1, 1, 1).expand(2, len(weight), 1, 1)
        shift, far = norm.forward(probes.contiguous())[:, :, 0, 0]
        scale = (far - shift) / 1024
        weight, bias = weight * scale.view(-1, 1, 1, 1), shift if bias is None else bias * scale + shift
    weight = weight.to(dtype, memory_format=torch.channels_last)
    bias = None if bias is None else bias.detach().to(dtype)
    return partial(convolution._conv_forward, weight=weight, bias=bias)
