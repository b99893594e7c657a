"""The loop that gradient attacks share: one detector pass for all unfinished images, then a step for each."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lgp_robust.attacks.base import Attack, Perturbation
from lgp_robust.attacks.search import Search
from lgp_robust.errors import AttackError
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, TwoStageVictim, Victim
from lgp_robust.victims.quick import QuickPasses

ZERO_GRADIENT = (
    "the detector's gradient is zero while objects are still detected, so it is masked or saturated "
    "(rounding, a hard threshold, or scores in place of logits)"
)
_CONFIDENT = 0.5
_CUT = "look for detach(), no_grad, NumPy or an integer cast in its preprocessing or head (lgp-robust check finds it)"


@dataclass(frozen=True, kw_only=True)
class GradientAttack(Attack):
    """An attack that follows gradients of the candidates. Subclasses write only a ``Search``.

    Attributes:
        quick: Take gradients in channels-last memory, with norms folded, and in bfloat16 where the hardware
            has it. Scoring always uses the model as loaded.
    """

    quick: bool = True

    @abstractmethod
    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        """Begin the attack on one image."""

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return self._run(victim, [self.search(victim, *each) for each in zip(images, objects, strict=True)], objects)

    def perturb_from(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], changes: Sequence[Tensor]
    ) -> list[Perturbation]:
        searches = [self.search(victim, *each) for each in zip(images, objects, strict=True)]
        for search, change in zip(searches, changes, strict=True):
            search.begin_at(change)
        return self._run(victim, searches, objects)

    def _run(self, victim: Victim, searches: list[Search], objects: Sequence[Objects]) -> list[Perturbation]:
        regions = dict(zip(searches, map(self.allowed, (each.clean for each in searches), objects), strict=True))
        for search, allowed in regions.items():
            search.unrounded = self.unrounded
            if allowed is not None:
                search.begin_at(search.change * allowed)
        passes = QuickPasses(victim, searches[0].image).active if self.quick else nullcontext
        while active := [search for search in searches if not search.done]:
            with passes(), torch.enable_grad():
                gradients = self._gradients(victim, active)
            for search, gradient in zip(active, gradients, strict=True):
                if gradient is not None and (allowed := regions[search]) is not None:
                    gradient *= allowed
                if gradient is None or _usable(gradient, search):
                    search.moved |= gradient is not None
                    search.step(gradient)
                else:
                    search.done = True
        return [self._answer(search) for search in searches]

    def observe(self, victim: Victim, images: Mapping[Search, Tensor]) -> dict[Search, Candidates]:
        """One pass of the detector: what each search's ``loss`` is given."""
        free = [search for search in images if search.proposals is None]
        found = dict(zip(free, victim.candidates([images[search] for search in free]), strict=True))
        if fixed := {search: search.proposals for search in images if search.proposals is not None}:
            assert isinstance(victim, TwoStageVictim)
            refined = victim.candidates_for([images[search] for search in fixed], list(fixed.values()))
            found.update(zip(fixed, refined, strict=True))
        return found

    def losses(self, victim: Victim, images: Mapping[Search, Tensor]) -> dict[Search, Tensor]:
        """The loss of each search that wants a gradient. Each has taken a pass."""
        losses = {}
        for search, found in self.observe(victim, images).items():
            search.passes += 1
            _check(found)
            if (loss := search.loss(found)) is not None:
                losses[search] = loss
        return losses

    def _gradients(self, victim: Victim, searches: list[Search]) -> list[Tensor | None]:
        images = {search: search.image.requires_grad_() for search in searches}
        if not (losses := self.losses(victim, images)):
            return [None] * len(searches)
        # Scaling the loss gives the gradient per grey level without another pass over the pixels.
        total = torch.stack(list(losses.values())).sum() / 255
        leaves = [images[search] for search in losses]
        each = torch.autograd.grad(total, leaves, allow_unused=True) if total.requires_grad else [None]
        if any(gradient is None for gradient in each):
            raise AttackError(f"no gradient reaches the image from the detector's outputs: {_CUT}")
        by_search = dict(zip(losses, each, strict=True))
        return [by_search.get(search) for search in searches]

    def _answer(self, search: Search) -> Perturbation:
        """An image that is left unchanged has to be one where the detector finds nothing."""
        if search.visible(search.result).any() or not search.still_detected(_CONFIDENT):
            return Perturbation(search.result, search.passes, search.targets, search.improving)
        if search.moved and not search.succeeded:
            raise AttackError("the perturbation rounds to nothing; give the attack more steps, or a larger budget")
        if not self.quick:
            raise AttackError(
                "the detector finds objects that none of its candidates shows, so the attack has nothing to aim at; "
                "forward and infer must agree on boxes, labels and scores (lgp-robust check compares them)"
            )
        # A borderline detection can be missing from a quick pass.
        (exact,) = replace(self, quick=False).perturb(search.victim, [search.clean], [search.objects])
        return exact._replace(passes=exact.passes + search.passes)


def _check(found: Candidates) -> None:
    for what, values in (("scores", found.logits), ("boxes", found.boxes)):
        if len(found) and not values.requires_grad:
            raise AttackError(f"the detector's {what} have no gradient with respect to the image: {_CUT}")
    # NaN compares as false everywhere, so it would read as "nothing is detected".
    if found.best_scores.isnan().any() or found.boxes.isnan().any():
        raise AttackError("the detector's outputs hold NaN")


def _usable(gradient: Tensor, search: Search) -> bool:
    low, high = gradient.aminmax()
    largest = float(high.maximum(-low))
    if not largest < float("inf"):
        raise AttackError("the detector's gradient is NaN or infinite")
    if largest == 0 and search.still_detected(search.victim.min_score):
        raise AttackError(ZERO_GRADIENT)
    return largest > 0
