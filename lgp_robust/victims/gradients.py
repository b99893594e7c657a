"""Guards against two things that make a detector's gradient wrong without a word."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class WholeGradient(TorchFunctionMode):
    """Within it, ``detach`` leaves computed tensors attached.

    Heads detach or damp their own intermediate boxes to steady training. The output still depends on those
    boxes, so an attack that obeyed would follow the wrong gradient.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.detach and args[0].grad_fn is not None:
            return args[0]
        return func(*args, **(kwargs or {}))


@contextmanager
def sound_norm_gradients(model: nn.Module) -> Iterator[None]:
    """Graphs that are built inside give the model's batch norms gradients that they read correctly.

    On the CPU, batch norm's backward pass (seen in torch 2.10) misreads a channels-last gradient for a single image
    whose batch stride is not the image's size. ``features.flatten(2).transpose(1, 2)``, as in RT-DETR, produces one.
    """
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                hooks.enter_context(module.register_forward_hook(_watch))
        yield


def _watch(module: nn.Module, inputs: object, output: Tensor) -> None:
    if output.requires_grad and len(output) == 1:
        output.register_hook(_with_plain_batch_stride)


def _with_plain_batch_stride(gradient: Tensor | None) -> Tensor | None:
    if gradient is None:
        return None
    return gradient.as_strided(gradient.shape, (gradient.numel(), *gradient.stride()[1:]))
