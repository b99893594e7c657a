"""How much an attack changed the images, measured on their 8-bit values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchmetrics.functional.image import peak_signal_noise_ratio_with_blocked_effect

from lgp_robust.metrics.base import PerImageMetric, mean, names_for
from lgp_robust.structures import Objects, Target, to_bytes

_LUMA = (0.299, 0.587, 0.114)
# The least side, in pixels, that holds IW-SSIM's five scales, and that holds an edge of PSNR-B's 8 px blocks.
_IW_SSIM_SIDE = 161
_PSNR_B_SIDE = 9
# piq takes 300 bytes a pixel, so an image with more pixels than this is measured in parts of at most that side.
_IW_SSIM_PIXELS = 1 << 21
_IW_SSIM_PART = 512


@dataclass(frozen=True)
class Distortion:
    """The change to one image. A figure that does not exist is None.

    Attributes:
        psnr: In dB, over all three channels.
        psnr_b: PSNR with a penalty for blocking, in dB, on luma.
        iw_ssim: 1 for an identical image. The paper reports 100 times one minus this.
        linf: The largest change, in grey levels.
        l2: The Euclidean length of the change, in grey levels.
        energy_on_objects: The share of the squared change that lies inside the objects' boxes.
        area_of_objects: The share of the image that those boxes cover, which is what noise would put there.
    """

    psnr: float | None = None
    psnr_b: float | None = None
    iw_ssim: float | None = None
    linf: int = 0
    l2: float | None = None
    energy_on_objects: float | None = None
    area_of_objects: float | None = None


@dataclass(frozen=True)
class Quality(Distortion):
    """Means over the images that were changed; ``linf`` is the largest of all.

    Attributes:
        psnr_min: The PSNR of the most changed image.
        fid: Where it was asked for.
        changed: How many images were changed.
        unchanged: How many were not.
        missing: For each figure that some changed images lack, how many do.
    """

    psnr_min: float | None = None
    fid: float | None = None
    changed: int = 0
    unchanged: int = 0
    missing: dict[str, int] | None = None


def distortion(clean: Tensor, adversarial: Tensor, objects: Objects, rounded: bool = True) -> Distortion:
    """Compare two ``[3, H, W]`` images in 0..1."""
    clean, adversarial = (to_bytes(each).float() if rounded else each.float() * 255 for each in (clean, adversarial))
    squares = (adversarial - clean).square_()
    per_pixel = squares.sum(0).double()
    energy = float(per_pixel.sum())
    # A GPU's division leaves an untouched, unrounded image off by a last digit.
    if (largest := float(squares.max().sqrt())) < 1e-3:
        return Distortion()
    height, width = per_pixel.shape
    on_objects = objects.box_type.mask(objects.counted().boxes.to(clean.device), (height, width))
    before, after = (torch.tensordot(image.new_tensor(_LUMA), image, 1)[None, None] for image in (clean, adversarial))
    side = min(height, width)
    return Distortion(
        psnr=10 * math.log10(255**2 * clean.numel() / energy),
        psnr_b=_finite(peak_signal_noise_ratio_with_blocked_effect(after, before, data_range=255.0))
        if side >= _PSNR_B_SIDE
        else None,
        iw_ssim=_iw_ssim(before, after) if side >= _IW_SSIM_SIDE else None,
        linf=max(1, round(largest)),
        l2=math.sqrt(energy),
        energy_on_objects=float((per_pixel * on_objects).sum()) / energy,
        area_of_objects=float(on_objects.sum()) / on_objects.numel(),
    )


def _iw_ssim(before: Tensor, after: Tensor) -> float | None:
    if before.numel() <= _IW_SSIM_PIXELS:
        return _whole_iw_ssim(before, after)
    rows, columns = (math.ceil(side / _IW_SSIM_PART) for side in before.shape[2:])
    parts = (
        [part for strip in image.tensor_split(rows, 2) for part in strip.tensor_split(columns, 3)]
        for image in (before, after)
    )
    return mean(map(_whole_iw_ssim, *parts))


def _whole_iw_ssim(before: Tensor, after: Tensor) -> float | None:
    import piq  # slow to import, and not needed to attack

    if before.is_cuda:
        # cuDNN may convolve float32 with ten bits, too few for a variance.
        before, after = before.double(), after.double()
    try:
        return _finite(piq.information_weighted_ssim(after.clamp(0, 255), before.clamp(0, 255), data_range=255))
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        # A flat image has no covariance to invert.
        return None


def _finite(value: Tensor) -> float | None:
    return float(value) if value.isfinite() else None


class ImageQuality(PerImageMetric[Distortion]):
    """PSNR, PSNR-B, IW-SSIM, L-inf, L2, and how much of the change lies on objects."""

    def update(
        self,
        clean: Sequence[Tensor],
        adversarial: Sequence[Tensor],
        targets: Sequence[Target],
        names: Sequence[str] | None = None,
    ) -> None:
        for before, after, target, name in zip(clean, adversarial, targets, names_for(clean, names), strict=True):
            with torch.autocast(before.device.type, enabled=False):
                self.keep(name, distortion(before, after, Objects.parse(target)))

    def summary(self) -> Quality:
        return quality_of(list(self.records().values()))


def quality_of(images: Sequence[Distortion]) -> Quality:
    changed = [each for each in images if each.linf]
    averaged = ("psnr", "psnr_b", "iw_ssim", "l2", "energy_on_objects", "area_of_objects")
    values = {name: [getattr(each, name) for each in changed] for name in averaged}
    return Quality(
        **{name: mean(each) for name, each in values.items()},
        linf=max((each.linf for each in images), default=0),
        psnr_min=min(values["psnr"], default=None),
        changed=len(changed),
        unchanged=len(images) - len(changed),
        missing={name: each.count(None) for name, each in values.items() if None in each},
    )
