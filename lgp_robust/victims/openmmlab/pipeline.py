"""A config's test pipeline, run by the framework's own transforms, with a gradient beside it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.datasets import transforms
from torch import Tensor

from lgp_robust.errors import InputError
from lgp_robust.structures import to_bytes
from lgp_robust.victims.base import Resize
from lgp_robust.victims.rounding import remainder

_LOADERS = ("LoadImageFromFile", "LoadImageFromNDArray")
_RESIZES = ("Resize", "FixScaleResize")
_LEAVE_PIXELS_ALONE = ("LoadAnnotations", "ConvertBoxType", "PackDetInputs")
_TORCH_MODES = {"nearest": "nearest", "area": "area", "bicubic": "bicubic", "lanczos": "bicubic"}
_COARSEST_STRIDE = 64


class Pipeline:
    """Turns RGB images into what a detector's data preprocessor takes: BGR, 0..255, resized and padded."""

    def __init__(self, steps: Sequence[Mapping[str, Any]], resize: Resize) -> None:
        self._transforms: list[Any] = []
        self._as_float = False
        for step in steps:
            self._add(dict(step), resize)
        self.resizes = any(isinstance(transform, transforms.Resize) for transform in self._transforms)

    def __repr__(self) -> str:
        return f"Pipeline({self._transforms}, as_float={self._as_float})"

    def _add(self, arguments: dict[str, Any], resize: Resize) -> None:
        arguments.pop("_scope_", None)
        kind = arguments.pop("type")
        name = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
        if name in _LOADERS:
            if not arguments.get("color_type", "color").startswith("color"):
                raise InputError(f"the test pipeline loads {arguments['color_type']} images, not colour ones")
            self._as_float = arguments.get("to_float32", False)
        elif name in _RESIZES:
            transform = getattr(transforms, name)(**arguments)
            if resize == "model" and (transform.scale or tuple(transform.scale_factor) != (1, 1)):
                self._transforms.append(transform)
        elif name == "Pad":
            pad = transforms.Pad(**arguments)
            if pad.padding_mode != "constant":
                raise InputError(f"the test pipeline pads by {pad.padding_mode!r}; only 'constant' is supported")
            self._transforms.append(pad)
            if resize == "none" and pad.size is not None:
                # An image larger than the fixed size must still divide by the neck's strides.
                divisor = math.gcd(*pad.size, _COARSEST_STRIDE)
                self._transforms.append(transforms.Pad(size_divisor=divisor, pad_val=pad.pad_val))
        elif name not in _LEAVE_PIXELS_ALONE:
            raise InputError(
                f"the test pipeline's {name} is not supported, as no gradient is known for it; "
                f"only {', '.join(_RESIZES)} and Pad may change the image"
            )

    def __call__(self, images: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """The inputs for ``[B, 3, H, W]`` images, 8-bit or in 0..1, and their meta information."""
        pixels = to_bytes(images) if images.is_floating_point() else images
        size = tuple(images.shape[2:])
        meta = {"ori_shape": size, "img_shape": size, "scale_factor": (1.0, 1.0)}
        lost = remainder(images, pixels)
        smooth = None if lost is None else lost.flip(1) * 255
        if not self._transforms:
            # Nothing calls for OpenCV, so the images stay on their device.
            real = pixels.flip(1).contiguous().float()
            return real if smooth is None else real + smooth, meta

        arrays = pixels.flip(1).permute(0, 2, 3, 1).contiguous().cpu().numpy()
        results: list[dict[str, Any]] = [
            {"img": array.astype(np.float32) if self._as_float else array, **meta} for array in arrays
        ]
        for transform in self._transforms:
            results = [transform(result) for result in results]
            if smooth is not None:
                smooth = _imitate(transform, smooth, results[0]["img"].shape[:2])
        real = torch.stack([torch.from_numpy(result["img"]).permute(2, 0, 1) for result in results])
        real = real.to(images.device).contiguous().float()
        inputs = real if smooth is None else real + smooth
        return inputs, {key: results[0][key] for key in meta}


def _imitate(transform: Any, images: Tensor, size: tuple[int, int]) -> Tensor:
    """What a transform does, in torch. It is applied to differences, so padding is zero."""
    if isinstance(transform, transforms.Pad):
        return F.pad(images, (0, size[1] - images.shape[3], 0, size[0] - images.shape[2]))
    mode = _TORCH_MODES.get(transform.interpolation, "bilinear")
    antialias = transform.backend == "pillow" and mode in ("bilinear", "bicubic")
    return F.interpolate(images, size, mode=mode, antialias=antialias)
