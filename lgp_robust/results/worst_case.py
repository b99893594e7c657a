"""Choosing, among several attacks' versions of each image, the set that is worst for the detector."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lgp_robust.attacks.worst_case import CONTROL, FULL, HALF, Survival
from lgp_robust.metrics.matching import HIT, Matches
from lgp_robust.results.record import Member
from lgp_robust.results.scored import Scored
from lgp_robust.results.scoring import Scoring
from lgp_robust.structures import Cost

# By member, then by image. An image is absent where it was skipped, or where the member met a zero gradient.
Tried = Mapping[str, Mapping[str, Scored]]


@dataclass(frozen=True)
class Worst:
    """The member chosen for each image, the resulting records, each member's own figures, and warnings by kind."""

    chosen: dict[str, str]
    records: dict[str, Scored]
    members: dict[str, Member]
    warnings: dict[str, str]


def survival(image: Scored) -> Survival:
    return Survival.of(image.adversarial, image.objects)


def worst_of(tried: Tried, without_gradient: Counter[str], scoring: Scoring) -> Worst:
    """mAP ranks all images' detections together, so the best choice for each image can lose to a single member."""
    names = sorted({name for images in tried.values() for name in images})
    ran = {name: [member for member in tried if name in tried[member]] for name in names}
    pairs = {(member, name): image for member, images in tried.items() for name, image in images.items()}
    matches = {pair: scoring.matches(image.adversarial, image.objects) for pair, image in pairs.items()}
    survivals = {pair: survival(image) for pair, image in pairs.items()}

    by_hits = {name: min(ran[name], key=lambda member: survivals[member, name]) for name in names}
    by_rank = {name: min(ran[name], key=lambda member: _precision_sum(matches[member, name])) for name in names}
    choices = [by_hits, by_rank, *(by_hits | dict.fromkeys(images, member) for member, images in tried.items())]
    figures = [scoring.precision({name: matches[member, name] for name, member in each.items()}) for each in choices]
    scores = [(each.map50 or 0, each.map or 0) for each in figures]
    least50, least = map(min, zip(*scores[2:], strict=True))
    # Never above a member in mAP50; and not in mAP either, where some choice allows that.
    chosen = choices[min(range(len(choices)), key=lambda n: (scores[n][0] > least50, scores[n][1] > least, scores[n]))]

    members = {
        member: Member(
            *((each.map50, each.map) if len(images) == len(names) else (None, None)),
            images=len(images),
            chosen=list(chosen.values()).count(member),
        )
        for (member, images), each in zip(tried.items(), figures[2:], strict=True)
    }
    records = {
        name: replace(pairs[member, name], cost=_summed([pairs[each, name].cost for each in ran[name]]))
        for name, member in chosen.items()
    }
    left = [name for name in names if survivals[by_hits[name], name].hits]
    return Worst(chosen, records, members, _warnings(tried, without_gradient, survivals, left))


def _precision_sum(matches: Matches) -> float:
    """An image's own AP50, up to a factor, with all classes ranked together."""
    ranks = np.flatnonzero(matches.outcomes[:, 0, 0] == HIT) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum())


def _summed(costs: list[Cost]) -> Cost:
    return replace(costs[0], seconds=sum(each.seconds for each in costs), passes=sum(each.passes for each in costs))


def _warnings(
    tried: Tried, without_gradient: Counter[str], survivals: Mapping[tuple[str, str], Survival], left: list[str]
) -> dict[str, str]:
    """The signs of masked gradients. They are read from scores, which move before mAP does."""
    found = {}
    if without_gradient:
        counts = ", ".join(f"{member} on {count}" for member, count in without_gradient.items())
        found["zero-gradient"] = f"the gradient was zero while objects were detected ({counts} images), so it is masked"
    if not left:
        return found

    clean = {name: Survival.of(image.clean, image.objects).confidence for name, image in tried[CONTROL].items()}

    def drop(member: str) -> float:
        """The share of the hits' scores that a member takes away."""
        lost = sum(clean[name] - survivals[member, name].confidence for name in tried[member])
        return lost / max(sum(clean.values()), 1e-9)

    if max(drop(member) for member in tried if member != CONTROL) <= 1.5 * max(drop(CONTROL), 0):
        found["noise"] = "random noise is about as strong as every attack, so the gradients do not point the way"
    if HALF in tried and drop(HALF) > drop(FULL) + 0.05:
        found["budget"] = f"{FULL} is stronger with half the budget, so the gradients mislead it"
    improving = sum(any(name in images and images[name].cost.improving for images in tried.values()) for name in left)
    if improving > len(left) / 4:
        found["unconverged"] = (
            f"on {improving} of the {len(left)} images that keep a hit, the attack was still gaining when its steps "
            "ran out; try lgp-fast with more steps"
        )
    return found
