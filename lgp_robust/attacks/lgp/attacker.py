"""The Attacker: the shape, location and class losses (equations 2 to 5), each with one value per target."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from lgp_robust.boxes import box_type_of
from lgp_robust.victims import Candidates

ClassLoss = Literal["auto", "logit", "cross-entropy"]


def shape_loss(boxes: Tensor, shape_scale: float) -> Tensor:
    """Smooth L1, in pixels, between each box's width and height and ``shape_scale`` (zeta) times those."""
    sizes = box_type_of(boxes).sizes(boxes)
    return F.smooth_l1_loss(sizes, shape_scale * sizes.detach(), reduction="none").sum(-1)


def location_loss(boxes: Tensor, object_boxes: Tensor) -> Tensor:
    """Each box's IoU with its object, less the smooth L1 distance between their centres, in pixels."""
    box_type = box_type_of(boxes)
    distance = F.smooth_l1_loss(box_type.centres(boxes), box_type.centres(object_boxes), reduction="none")
    return box_type.iou(boxes, object_boxes) - distance.sum(-1)


def class_loss(targets: Candidates, kind: ClassLoss) -> Tensor:
    """Minus the background probability (``logit``), or minus its logarithm (``cross-entropy``).

    ``auto`` is the first for heads with a background class, and the second for heads without.
    """
    if kind == "logit" or (kind == "auto" and targets.activation == "softmax"):
        return -targets.background
    return F.softplus(targets.log_odds)
