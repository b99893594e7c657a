"""The class-wise attack (Chen, Kung and Chen), which keeps common classes from taking the whole budget."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.baselines.sign import SignAttack
from lgp_robust.attacks.selection import top_per_group
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates


@dataclass(frozen=True, kw_only=True)
class CWA(SignAttack):
    """Raises the positive candidates' class and box losses, averaged within each class and then across classes."""

    name = "cwa"
    object_wise = True

    def objective(self, found: Candidates, objects: Objects) -> Tensor | None:
        owners, rows, ious = found.box_type.overlaps(objects.boxes, found.best_boxes, above=0.1)
        # As in training, an object's closest candidate is positive however little it overlaps.
        positive = ious >= MATCH_IOU
        positive[top_per_group(owners, ious, 1)] = True
        if not positive.any():
            return None
        near, true = found[rows[positive]], objects[owners[positive]]
        class_loss = -near.log_scores.gather(1, true.labels[:, None])[:, 0]
        box_loss = 1 - found.box_type.iou(near.boxes_of(true.labels), true.boxes)
        classes, rows_class, counts = true.labels.unique(return_inverse=True, return_counts=True)
        return -torch.sum((class_loss + box_loss) / counts[rows_class]) / len(classes)
