"""The loss of ``lgp-fast``: for each object, press on the candidate that shows it most."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.attacks.exposure import Exposure
from lgp_robust.attacks.selection import max_per_group, sum_per_group

# Logits per unit of IoU, when an overlap is compared with a score's margin.
_OVERLAP_SCALE = 60.0
# Pressure goes on this far past each line, so that the next step does not undo it.
_OVERLAP_SLACK = 0.08
_LOGIT_SLACK = 1.0
# Another class takes the lead back easily, so the object's own is lowered well past that point.
_CLASS_SLACK = 4.0


def hiding_loss(exposure: Exposure, overlap_weight: float) -> tuple[Tensor, Tensor]:
    """The loss, and roughly how far it has to fall for every object to be hidden.

    It lowers the object's class, the best score and the overlap, all on scales that never saturate. Each object has
    one unit of attention, which goes mostly to its most exposed candidate, and fades once the object is hidden.
    Pressing on all nearby candidates is much weaker: the spare ones react most to the pixels, so their gradients
    drown the one that matters.
    """
    owners, count = exposure.owners, exposure.object_count
    with torch.no_grad():
        by_overlap = _OVERLAP_SCALE * (exposure.overlap + _OVERLAP_SLACK)
        danger = exposure.named.maximum(exposure.confident).minimum(by_overlap)
        worst = max_per_group(owners, danger, count, empty=0)
        attention = (danger - worst[owners]).exp()
        attention *= ((2 * (worst + _LOGIT_SLACK)).sigmoid() / sum_per_group(owners, attention, count))[owners]
        still_named = (exposure.named + _CLASS_SLACK).sigmoid()
    pressure = (
        still_named * exposure.log_odds
        + F.softplus(exposure.confident + _LOGIT_SLACK)
        + overlap_weight * exposure.overlap
    )
    return (attention * pressure).sum(), (attention * (danger + _LOGIT_SLACK).clamp(min=0)).sum()
