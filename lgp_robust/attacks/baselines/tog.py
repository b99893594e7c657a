"""TOG (Chow et al.): sign steps from a random start, with the clean detections as labels."""

import math
from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from lgp_robust.attacks.baselines.dag import without_wrong_class
from lgp_robust.attacks.baselines.pgd import PGD
from lgp_robust.attacks.baselines.sign import SignAttack, SignSearch
from lgp_robust.attacks.search import Search
from lgp_robust.attacks.selection import top_per_group
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates, Victim

# The logarithm of a score that marks a class which the head never predicts.
_IMPOSSIBLE = -1e3


@dataclass(frozen=True, kw_only=True)
class TOGVanishing(SignAttack):
    """Pushes every candidate to background."""

    name = "tog-vanishing"

    random_start: bool = True

    def objective(self, found: Candidates, objects: Objects) -> Tensor | None:
        return F.softplus(found.log_odds).sum()


@dataclass(frozen=True, kw_only=True)
class TOGFabrication(SignAttack):
    """Pushes every candidate to foreground."""

    name = "tog-fabrication"

    random_start: bool = True

    def objective(self, found: Candidates, objects: Objects) -> Tensor | None:
        return F.softplus(-found.log_odds).sum()


@dataclass(frozen=True, kw_only=True)
class TOGUntargeted(PGD):
    """Raises the training loss against the clean detections."""

    name = "tog-untargeted"

    random_start: bool = True

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return SignSearch(self, victim, clean, objects).aimed_at_detections()


@dataclass(frozen=True, kw_only=True)
class TOGMislabeling(SignAttack):
    """Gives each clean detection a wrong class.

    Attributes:
        target: The likeliest of the wrong classes, or the least likely.
    """

    name = "tog-mislabeling"

    random_start: bool = True
    target: Literal["likeliest", "least-likely"] = "likeliest"

    def refusal(self, victim: Victim) -> str | None:
        return without_wrong_class(victim)

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return _Mislabeling(self, victim, clean, objects).aimed_at_detections()


class _Mislabeling(SignSearch):
    settings: TOGMislabeling
    wrong: Tensor | None = None

    def loss(self, found: Candidates) -> Tensor | None:
        found = self.pool(found)
        owners, rows, ious = found.box_type.overlaps(self.objects.boxes, found.best_boxes, above=MATCH_IOU)
        if not len(rows):
            return None
        logs, labels = found[rows].log_scores, self.objects.labels[owners]
        if self.wrong is None:
            merit = logs.detach() * (1 if self.settings.target == "likeliest" else -1)
            merit = merit.masked_fill(logs < _IMPOSSIBLE, -math.inf).scatter(1, labels[:, None], -math.inf)
            best = top_per_group(owners, ious * found.best_scores[rows], 1)
            self.wrong = (self.objects.labels + 1) % found.class_count
            self.wrong[owners[best]] = merit[best].argmax(1)
        loss = -logs.gather(1, self.wrong[owners, None])
        if found.activation == "sigmoid":
            # Without a softmax, raising one class does not lower the other.
            loss = loss + F.softplus(found.logits[rows].gather(1, labels[:, None]))
        return loss.sum()
