"""How near each object is to being detected, read from the candidates."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lgp_robust.attacks.selection import max_per_group
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates, Victim

# Each line is drawn a little short, as quick passes and the scored model differ by about this much.
_SAFE_IOU = MATCH_IOU - 0.02
_SAFE_LOGIT = 0.15
# A candidate this far from an object cannot come to match it within a step.
_NEARBY_IOU = 0.25


@dataclass(frozen=True)
class Exposure:
    """Pairs of an object and a nearby candidate. Margins are differentiable, and positive on the detected side.

    A pair is a hit, which counts towards AP, while its ``overlap`` and ``named`` margins are both positive.
    It still puts a box on the object while ``overlap`` and ``confident`` are.

    Attributes:
        owners: Each pair's object.
        overlap: The IoU's margin.
        named: In logits, how far the detector is from no longer reporting the object's class for the candidate.
        confident: In logits, how far the candidate's best score is above one half.
        log_odds: Of the candidate's score for the object's class.
    """

    owners: Tensor
    overlap: Tensor
    named: Tensor
    confident: Tensor
    log_odds: Tensor
    object_count: int

    @classmethod
    def of(cls, found: Candidates, objects: Objects, victim: Victim) -> Self:
        owners, rows, _ = found.box_type.overlaps(objects.boxes, found.best_boxes, above=_NEARBY_IOU)
        near, labels = found[rows], objects.labels[owners]
        own = near.log_scores.gather(1, labels[:, None])[:, 0]
        log_odds = _log_odds(own, near)
        named = log_odds - math.log(victim.min_score / (1 - victim.min_score))
        if victim.best_class_only and near.class_count > 1:
            named = named.minimum(own - near.log_scores.scatter(1, labels[:, None], -math.inf).amax(1))
        return cls(
            owners,
            near.box_type.iou(near.boxes_of(labels), objects.boxes[owners]) - _SAFE_IOU,
            named + _SAFE_LOGIT,
            _log_odds(near.log_scores.amax(1), near) + _SAFE_LOGIT,
            log_odds,
            len(objects),
        )

    @property
    def hits(self) -> Tensor:
        """Which pairs count towards AP."""
        return (self.overlap > 0) & (self.named > 0)

    @torch.no_grad()
    def visibility(self) -> Tensor:
        """Per object: 0 once hidden; otherwise 1 for a box on it, plus 1 and the score for its best hit."""
        hits, boxes = self.hits * (1 + self.log_odds.sigmoid()), ((self.overlap > 0) & (self.confident > 0)).float()
        return sum(max_per_group(self.owners, each, self.object_count, empty=0) for each in (hits, boxes))  # type: ignore[return-value]


def _log_odds(logs: Tensor, found: Candidates) -> Tensor:
    """Near certainty the second term is held still, where a softmax's gradient would be all rounding error."""
    return logs - (-logs.expm1()).clamp(min=1e-6 if found.activation == "softmax" else 1e-30).log()
