"""The loss of ``lgp-fast``: for each object, press on the candidate that shows it most."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.attacks.exposure import Exposure
from lgp_robust.attacks.selection import max_per_group, sum_per_group

# Logits per unit of IoU, when an overlap is compared with a score's margin.
_OVERLAP_SCALE = 60.0


def hiding_loss(
    exposure: Exposure,
    weights: Tensor,
    overlap_weight: float,
    overlap_slack: float,
    focus: float,
    slack: float,
) -> Tensor:
    """Lowers the object's class, the best score and the overlap, all on scales that never saturate.

    Each object has one unit of attention, which goes mostly to its most exposed candidate and fades once the
    object is hidden. Pressing on all nearby candidates is much weaker: the spare ones react most to the pixels,
    so their gradients drown the one that matters.
    """
    owners, count = exposure.owners, exposure.object_count
    with torch.no_grad():
        danger = exposure.named.maximum(exposure.confident).minimum(_OVERLAP_SCALE * (exposure.overlap + overlap_slack))
        worst = max_per_group(owners, danger, count, empty=0)
        attention = ((danger - worst[owners]) / focus).exp()
        attention *= (weights * (2 * (worst + slack)).sigmoid() / sum_per_group(owners, attention, count))[owners]
        still_named = (exposure.named + 4).sigmoid()
    pressure = still_named * exposure.log_odds + F.softplus(exposure.confident + 1) + overlap_weight * exposure.overlap
    return (attention * pressure).sum()
