"""Fréchet inception distance between the clean and the adversarial images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lgp_robust.errors import InputError
from lgp_robust.metrics.base import PerImageMetric, names_for

FidWeights = Literal["piq", "timm"]


@dataclass(frozen=True)
class Fid:
    """None for fewer than two images."""

    fid: float | None


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two ``[N, D]`` sets of features.

    The trace of the covariances' square root is the nuclear norm of the product of the centred features.
    That is exact for singular covariances too (fewer images than features), where piq's iteration gives NaN.
    """
    first, second = first.double(), second.double()
    one, other = (torch.linalg.qr(each - each.mean(0), mode="r").R / (len(each) - 1) ** 0.5 for each in (first, second))
    spread = one.square().sum() + other.square().sum() - 2 * torch.linalg.svdvals(one @ other.T).sum()
    return max(0.0, float((first.mean(0) - second.mean(0)).square().sum() + spread))


def fid_of(images: Sequence[Tensor]) -> float | None:
    """From each image's ``[2, D]`` clean and adversarial features."""
    return frechet_distance(*torch.stack(list(images), dim=1)) if len(images) > 1 else None


class Inception:
    """``[B, 3, H, W]`` images in 0..1 to ``[B, 2048]`` features.

    Not a module, so that the network is in no checkpoint and never put in training mode.
    """

    def __init__(self, weights: FidWeights) -> None:
        self.weights = weights
        self.network: Any
        try:
            if weights == "piq":
                from piq.feature_extractors import InceptionV3

                self.network = InceptionV3(resize_input=False, normalize_input=False)
            else:
                import timm

                self.network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0)
        except OSError as error:
            raise InputError(
                f"cannot download the {weights} Inception weights for FID ({error}). "
                "piq's come from GitHub; --fid timm takes others from huggingface.co."
            ) from error
        self.network.eval().requires_grad_(False)

    def __call__(self, images: Tensor) -> Tensor:
        # Resizing can overshoot white by a last digit, which piq refuses.
        resized = F.interpolate(images, (299, 299), mode="bilinear").clamp(0, 1)
        features = self.network.to(images.device)(resized * 2 - 1)
        return torch.flatten(features[0] if self.weights == "piq" else features, 1)


class FrechetDistance(PerImageMetric[Tensor]):
    """FID. It is biased upwards below about 2,048 images, so compare only runs of one size.

    Args:
        features: ``piq`` for the weights of published FIDs; ``timm`` for ImageNet weights from huggingface.co,
            whose figures compare only with each other; or any function from images to features.
    """

    higher_is_better = False

    def __init__(self, features: FidWeights | Callable[[Tensor], Tensor] = "piq") -> None:
        super().__init__()
        # In a tuple, so that a network of the user's is no submodule either.
        self._features = (Inception(features) if isinstance(features, str) else features,)

    def update(
        self, clean: Sequence[Tensor], adversarial: Sequence[Tensor], names: Sequence[str] | None = None
    ) -> None:
        (features,) = self._features
        for before, after, name in zip(clean, adversarial, names_for(clean, names), strict=True):
            if isinstance(features, nn.Module):
                features.to(before.device)
            with torch.autocast(before.device.type, enabled=False):
                self.keep(name, features(torch.stack([before, after])).detach().cpu())

    def summary(self) -> Fid:
        return Fid(fid_of(list(self.records().values())))
