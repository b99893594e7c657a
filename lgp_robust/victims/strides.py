"""A guard against a fault in PyTorch that makes some detectors' gradients wrong without a word.

On the CPU, batch norm's backward pass (seen in torch 2.10) misreads a channels-last gradient for a single image
whose batch stride is not the image's size. ``features.flatten(2).transpose(1, 2)``, as in RT-DETR, produces one.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn


@contextmanager
def sound_norm_gradients(model: nn.Module) -> Iterator[None]:
    """Graphs that are built inside give the model's batch norms gradients that they read correctly."""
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
