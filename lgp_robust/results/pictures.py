"""Small pictures and outlines for the report's gallery."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lgp_robust.boxes import box_type_of
from lgp_robust.structures import Detections, to_bytes

_SIDE = 480
_MOST_OUTLINES = 150


def as_pil(image: Tensor) -> Image.Image:
    """An RGB ``[3, H, W]`` image in 0..1."""
    return Image.fromarray(to_bytes(image).permute(1, 2, 0).cpu().numpy())


def pictures_of(clean: Tensor, attacked: Tensor) -> dict[str, Any]:
    """Base64 JPEGs of both images, and of the change's size, in which white stands for ``white`` grey levels."""
    height, width = clean.shape[1:]
    scale = min(1, _SIDE / max(height, width))
    size = max(1, round(height * scale)), max(1, round(width * scale))
    # The change itself would average out to nothing at this size.
    change = F.adaptive_avg_pool2d((attacked - clean).square().mean(0, keepdim=True), size).sqrt()
    white = float(change.flatten().quantile(0.999)) or float(change.max()) or 1 / 255
    small = [F.adaptive_avg_pool2d(image, size) for image in (clean, attacked)]
    encoded = map(_jpeg, (*small, (change / white).expand(3, -1, -1)))
    pictures = dict(zip(("clean", "attacked", "change"), encoded, strict=True))
    return {"width": width, "height": height, "white": 255 * white, **pictures}


def outlines(found: Detections, classes: Sequence[str]) -> list[dict[str, Any]]:
    """The best detections' corners, class names and scores."""
    found = found[found.scores.argsort(descending=True, stable=True)[:_MOST_OUTLINES]]
    corners = box_type_of(found.boxes).corners(found.boxes).flatten(1).double().round(decimals=1)
    return [
        {"corners": points, "name": classes[label], "score": round(score, 2)}
        for points, label, score in zip(corners.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    ]


def _jpeg(image: Tensor) -> str:
    as_pil(image).save(buffer := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
