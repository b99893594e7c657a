"""The worked example of docs/custom-victims.md, loaded as a user would load it."""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torchvision.io import decode_image

from lgp_robust.structures import Detections
from lgp_robust.victims import load_victim
from tests.zoo import Case

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SIZE = 192


def reference(network, resize, path):
    image = decode_image(path, "RGB")[None] / 255
    gain = SIZE / max(image.shape) if resize == "model" else 1.0
    with torch.no_grad():
        (boxes,), (logits,) = network(F.interpolate(image, scale_factor=gain, mode="bilinear"))
    boxes[:, :4] /= gain
    queries, labels = torch.unravel_index(logits.flatten().argsort(descending=True)[:100], logits.shape)
    return Detections(boxes[queries], logits[queries, labels].sigmoid(), labels)


def build(folder, classes, resize):
    victim = load_victim(f"python:{EXAMPLES}/oriented_query.py:build", classes=classes, resize=resize, size=SIZE)
    return Case(victim, partial(reference, victim.network, resize))


MODELS = {"custom-oriented-query": build}
