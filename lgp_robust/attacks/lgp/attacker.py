"""The Attacker: the shape, location and class losses (equations 2 to 5), each with one value per target."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from lgp_robust.boxes import box_type_of
from lgp_robust.victims import Candidates

ClassLoss = Literal["auto", "logit", "cross-entropy"]


def shape_loss(boxes: Tensor, shape_scale: float, unit: float) -> Tensor:
    """Smooth L1, in ``unit`` pixels, between each box's size and ``shape_scale`` (zeta) times that size."""
    sizes = box_type_of(boxes).sizes(boxes) / unit
    return F.smooth_l1_loss(sizes, shape_scale * sizes.detach(), reduction="none").sum(-1)


def location_loss(boxes: Tensor, object_boxes: Tensor, unit: float) -> Tensor:
    """Each box's IoU with its object, less the smooth L1 distance between their centres, in ``unit`` pixels."""
    box_type = box_type_of(boxes)
    centres = box_type.centres(boxes) / unit, box_type.centres(object_boxes) / unit
    distance = F.smooth_l1_loss(*centres, reduction="none")
    return box_type.iou(boxes, object_boxes) - distance.sum(-1)


def class_loss(targets: Candidates, kind: ClassLoss) -> Tensor:
    """Minus the background probability (``logit``), or minus its logarithm (``cross-entropy``).

    ``auto`` is the first for heads with a background class, and the second for heads without.
    """
    if kind == "logit" or (kind == "auto" and targets.activation == "softmax"):
        return -targets.background
    return F.softplus(targets.log_odds)
