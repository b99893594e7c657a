"""Substitutions that hold for one call of a detector, and are undone whatever happens."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

import mmcv.ops
import torch
from mmdet.utils import reduce_mean
from torch import Tensor, nn

from lgp_robust.victims.openmmlab import ops

Purpose = Literal["detections", "candidates", "losses"]
_Patch = tuple[MutableMapping[str, Any], str, object]


@contextmanager
def patched(model: nn.Module, purpose: Purpose, device: torch.device) -> Iterator[None]:
    """Make a detector fit for a purpose. For detections, only what cannot work is replaced."""
    modules = list(model.modules())
    patches = [patch for module in modules for patch in _module_patches(module, purpose, device)]
    # Worked out from the weights on each call, as e2cnn's cached filters go stale when those are trained.
    patches += [(vars(module), "training", True) for module in steerable_convolutions(modules)]
    patches += _function_patches(modules, purpose, device)
    with ExitStack() as undo:
        for names, name, value in patches:
            if name in names:
                undo.callback(names.__setitem__, name, names[name])
            else:
                undo.callback(names.pop, name)
            names[name] = value
        yield


def _module_patches(module: Any, purpose: Purpose, device: torch.device) -> Iterator[_Patch]:
    attributes = vars(module)
    if "_device" in attributes:
        # A data preprocessor does not notice when a module above it is moved.
        yield attributes, "_device", device
    if "mask_head" in module._modules:
        yield module._modules, "mask_head", None
    if type(module).__name__ == "SSDHead" and not hasattr(module, "loss_cls"):
        # mmdet 3.3 and later read this in every head's prediction, but never set it in SSD's.
        yield attributes, "loss_cls", None
    if attributes.get("with_cp"):
        # Reentrant checkpointing cannot give a gradient for the image alone.
        yield attributes, "with_cp", False
    if (pool := _pooling(module, purpose, device)) is not None:
        yield attributes, "forward", partial(_pool, pool, module, purpose == "candidates")
    if purpose == "candidates" and type(module).__name__ == "AlignConv":
        # S2A-Net places its samples under no_grad.
        yield attributes, "get_offset", partial(type(module).get_offset.__wrapped__, module)
    if purpose == "detections" and type(module).__name__ == "GVRatioRoIHead":
        # Asked for rectangles, Gliding Vertex hands its NMS quadrilaterals, and loses most of its detections.
        settings = copy.deepcopy(module.test_cfg)
        settings["nms"]["type"] = "nms_quadri"
        yield attributes, "test_cfg", settings
        yield vars(module.bbox_head), "predict_box_type", "qbox"
    if purpose == "losses" and "initial_epoch" in attributes:
        # TOOD asks a Runner for the epoch, to end its warm-up. A trained model is past that.
        hub = SimpleNamespace(get_info=lambda _: module.initial_epoch)
        yield attributes, "epoch", module.initial_epoch
        names = vars(sys.modules[type(module).loss_by_feat.__module__])
        yield names, "MessageHub", SimpleNamespace(get_current_instance=lambda: hub)


def _pooling(module: Any, purpose: Purpose, device: torch.device) -> Callable[..., Tensor] | None:
    # mmcv's CPU kernels are slow, and none of its kernels has a gradient for the boxes.
    wanted = purpose == "candidates" or device.type == "cpu"
    if isinstance(module, mmcv.ops.RiRoIAlignRotated):
        return ops.rotation_invariant_roi_align if wanted else None
    aligns = isinstance(module, mmcv.ops.RoIAlign | mmcv.ops.RoIAlignRotated)
    if aligns and wanted and purpose != "detections" and getattr(module, "pool_mode", "avg") == "avg":
        return ops.roi_align
    return None


def _pool(pool: Callable[..., Tensor], layer: Any, follow_boxes: bool, features: Tensor, rois: Tensor) -> Tensor:
    return pool(layer, features, rois if follow_boxes else rois.detach())


def _function_patches(modules: list[nn.Module], purpose: Purpose, device: torch.device) -> Iterator[_Patch]:
    """Replace functions wherever the source files of these modules import them by name."""
    swaps: list[tuple[str, object, object]] = []
    if purpose == "losses":
        # An all-reduce would hang when another process has already finished its attack.
        swaps.append(("reduce_mean", reduce_mean, lambda tensor: tensor))
    if purpose != "detections" and device.type == "cpu":
        swaps.append(("deform_conv2d", mmcv.ops.deform_conv2d, ops.deform_conv2d))
        swaps.append(("diff_iou_rotated_2d", mmcv.ops.diff_iou_rotated_2d, ops.diff_iou_rotated_2d))
    for source in _sources(modules) & sys.modules.keys():
        names = vars(sys.modules[source])
        yield from ((names, name, ours) for name, theirs, ours in swaps if names.get(name) is theirs)


def _sources(modules: Iterable[nn.Module]) -> set[str]:
    return {base.__module__ for kind in set(map(type, modules)) for base in kind.__mro__}


def uses(module: nn.Module, *packages: str) -> bool:
    """Whether any layer's class, or one of its bases, is defined under these dotted names."""
    return any(source.startswith(packages) for source in _sources(module.modules()))


def steerable_convolutions(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """ReDet's e2cnn convolutions."""
    return [module for module in modules if type(module).__name__ == "R2Conv"]
