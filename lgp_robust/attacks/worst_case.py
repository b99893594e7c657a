"""A fixed set of attacks under one budget, of which the most damaging counts."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from lgp_robust.attacks.base import Attack, Perturbation
from lgp_robust.attacks.baselines import CWA, PGD, PGDClass, TOGVanishing
from lgp_robust.attacks.fast import LGPFast
from lgp_robust.attacks.loop import ZERO_GRADIENT
from lgp_robust.attacks.simple import Noise
from lgp_robust.errors import AttackError
from lgp_robust.structures import MATCH_IOU, Detections, Objects
from lgp_robust.victims import Victim

# The members that the signs of masked gradients are read from.
CONTROL, FULL, HALF = "noise", "tog-vanishing", "tog-vanishing-half"


class Survival(NamedTuple):
    """How well a detector came through on one image. The least, in this order, is the most damaging.

    Attributes:
        hits: Objects that a detection of their class still covers, at any score.
        confidence: The sum of those objects' best scores.
        tidiness: Minus the sum of all scores: where nothing is hit, false detections are the only damage left.
    """

    hits: int
    confidence: float
    tidiness: float

    @classmethod
    def of(cls, found: Detections, objects: Objects) -> "Survival":
        objects = objects.counted()
        owners, rows, ious = objects.box_type.overlaps(objects.boxes, found.boxes)
        hit = (ious >= MATCH_IOU) & (objects.labels[owners] == found.labels[rows])
        best = found.scores.new_zeros(len(objects)).scatter_reduce(0, owners[hit], found.scores[rows[hit]], "amax")
        return cls(len(owners[hit].unique()), float(best.sum()), -float(found.scores.sum()))


@dataclass(frozen=True, kw_only=True)
class WorstCase(Attack):
    """Tries each member on the images that still have a hit, and keeps each image's most damaging version.

    Called directly, it chooses image by image. ``evaluate`` also compares whole sets of images, so that the result
    is never above a member's, and reports the signs of masked gradients.

    Attributes:
        quick: As for its members.
    """

    name = "worst-case"
    needs_budget = True

    quick: bool = True

    def members(self, victim: Victim) -> dict[str, Attack]:
        """Those that apply to the victim, in the order in which they run. A change here needs a new ``version``."""
        assert self.bound is not None
        shared: dict[str, Any] = self.settings() | {"budget": self.bound}
        members: dict[str, Attack] = {
            each.name: each for each in (kind(**shared) for kind in (LGPFast, CWA, PGD, PGDClass, TOGVanishing))
        }
        if (half := self.bound.scaled(0.5)) != self.bound:
            members[HALF] = replace(members[FULL], budget=half)
        members[CONTROL] = Noise(**{name: value for name, value in shared.items() if name != "quick"})
        return {label: member for label, member in members.items() if member.refusal(victim) is None}

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return [self._worst(victim, *each) for each in zip(images, objects, strict=True)]

    def perturb_from(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], changes: Sequence[Tensor]
    ) -> list[Perturbation]:
        return [self._worst(victim, *each) for each in zip(images, objects, changes, strict=True)]

    def _worst(self, victim: Victim, image: Tensor, objects: Objects, start: Tensor | None = None) -> Perturbation:
        tried: list[tuple[Survival, Perturbation]] = []
        for label, member in self.members(victim).items():
            try:
                given = victim, [image], [objects]
                (answer,) = member.perturb(*given) if start is None else member.perturb_from(*given, [start])
            except AttackError as error:
                if str(error) != ZERO_GRADIENT:
                    raise
                warnings.warn(f"{label}: {error}", stacklevel=2)
                continue
            attacked = member.applied(image, objects, answer.change)
            (found,) = victim.detect([attacked / 255], rounded=not self.unrounded)
            tried.append((Survival.of(found, objects), answer._replace(change=attacked - image)))
            if not tried[-1][0].hits:
                break
        _, worst = min(tried, key=lambda each: each[0])
        return worst._replace(passes=sum(answer.passes + 1 for _, answer in tried))
