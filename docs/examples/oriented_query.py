"""A small oriented query detector, as a worked example of a custom victim.

It is of AO2-DETR's kind: learned queries, rotated boxes, a Hungarian loss and no NMS. It is not AO2-DETR, and
cannot load that model's checkpoint.

    lgp-robust check --model python:docs/examples/oriented_query.py:build --classes plane,ship
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation, sigmoid_focal_loss

from lgp_robust.boxes import ROTATED
from lgp_robust.structures import Detections, Objects, from_bytes
from lgp_robust.victims import Candidates, Losses, TrainableVictim
from lgp_robust.victims.checkpoint import load_weights, read_checkpoint, weights_in


class OrientedQueryNet(nn.Module):
    """The detector, which knows nothing of attacks. Each query starts from a point of a square grid."""

    def __init__(self, class_count: int, grid: int = 8, width: int = 64) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            *(
                Conv2dNormActivation(before, after, stride=2, norm_layer=lambda n: nn.GroupNorm(4, n))
                for before, after in pairwise([3, 16, 32, width, width])
            )
        )
        self.grid = grid
        self.queries = nn.Parameter(0.1 * torch.randn(grid * grid, width))
        self.position = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width))
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True) for _ in range(2)
        )
        self.classify = nn.Linear(width, class_count)
        self.regress = nn.Linear(width, 5)
        nn.init.constant_(self.classify.bias, -3.0)
        nn.init.normal_(self.regress.weight, std=0.01)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """``[B, Q, 5]`` boxes (cx, cy, width, height, radians) in pixels, and ``[B, Q, C]`` logits."""
        maps = self.backbone(images * 2 - 1)
        points = _cell_centres(self.grid, self.grid).to(maps)
        memory = maps.flatten(2).mT + self.position(_cell_centres(*maps.shape[2:]).to(maps))
        under_points = F.interpolate(maps, (self.grid, self.grid), mode="bilinear").flatten(2).mT
        queries = self.queries + self.position(points) + under_points
        for layer in self.decoder:
            queries = layer(queries, memory)
        shift, size, angle = self.regress(queries).split([2, 2, 1], dim=-1)
        centres = (points.logit() + shift).sigmoid() * images.new_tensor(images.shape[:1:-1])
        sizes = (size - 1.5).sigmoid() * math.hypot(*images.shape[2:])
        return torch.cat([centres, sizes, angle], dim=-1), self.classify(queries)


def _cell_centres(rows: int, columns: int) -> Tensor:
    """``[rows * columns, 2]`` points (x, y) in 0..1, row by row."""
    return torch.cartesian_prod((torch.arange(rows) + 0.5) / rows, (torch.arange(columns) + 0.5) / columns).flip(1)


class OrientedQueryVictim(TrainableVictim):
    """Only ``forward`` is required: ``infer`` replaces the default NMS, and the losses are optional."""

    def __init__(self, network: OrientedQueryNet, classes: Sequence[str], size: int | None) -> None:
        super().__init__(classes, ROTATED, max_detections=100, resizes=size is not None)
        self.rank_only(best_class_only=False)
        self.network = network
        self.size = size

    def forward(self, images: Tensor) -> list[Candidates]:
        # One factor for both axes, as a stretched rotated box is no longer a rectangle.
        gain = 1.0 if self.size is None else self.size / max(images.shape[2:])
        boxes, logits = self.network(F.interpolate(images, scale_factor=gain, mode="bilinear"))
        boxes = ROTATED.rescale(boxes, 1 / gain, 1 / gain)
        return [Candidates(*each, "sigmoid") for each in zip(boxes, logits, strict=True)]

    def infer(self, images: Tensor) -> list[Detections]:
        """The best pairs of query and class, with no threshold and no NMS."""
        results = []
        for found in self(from_bytes(images)):
            scores, pairs = found.scores.flatten().topk(min(100, found.scores.numel()))
            results.append(Detections(found.boxes[pairs // len(self.classes)], scores, pairs % len(self.classes)))
        return results

    def training_losses(self, images: Tensor, targets: Sequence[Objects]) -> Losses:
        """Each object is given one query, by the least total cost; all other queries are background."""
        side = max(images.shape[2:])
        classes = boxes = images.new_zeros(())
        for found, objects in zip(self(images), targets, strict=True):
            truth = objects.boxes.reshape(-1, 5)
            with torch.no_grad():
                cost = _box_loss(found.boxes[:, None], truth, side) - 2 * found.scores[:, objects.labels]
            queries, matched = map(torch.as_tensor, linear_sum_assignment(cost.cpu()))
            wanted = torch.zeros_like(found.logits)
            wanted[queries, objects.labels[matched]] = 1
            classes = classes + 2 * sigmoid_focal_loss(found.logits, wanted, reduction="sum")
            boxes = boxes + _box_loss(found.boxes[queries], truth[matched], side).sum()
        count = max(1, sum(map(len, targets)))
        return Losses(classes / count, boxes / count, images.new_zeros(()))

    def trunk(self) -> Sequence[nn.Module]:
        return [self.network.backbone]


def _box_loss(boxes: Tensor, truth: Tensor, side: int) -> Tensor:
    """IoU, which is the same however a box is written, and the centres' distance for those far apart."""
    distance = (ROTATED.centres(boxes) - ROTATED.centres(truth)).abs().sum(-1) / side
    return 2 * (1 - ROTATED.iou(boxes, truth)) + 5 * distance


def build(
    classes: Sequence[str], checkpoint: Path | None = None, resize: str = "model", size: int = 192
) -> OrientedQueryVictim:
    """The factory. ``--classes``, ``--checkpoint``, ``--resize`` and ``--model.size`` arrive by name."""
    network = OrientedQueryNet(len(classes))
    if checkpoint is not None:
        load_weights(network, weights_in(read_checkpoint(checkpoint)))
    return OrientedQueryVictim(network, classes, size if resize == "model" else None)
