"""The loop that gradient attacks share: one detector pass for all unfinished images, then a step for each."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lgp_robust.attacks.base import Attack, Perturbation
from lgp_robust.attacks.exposure import Exposure
from lgp_robust.errors import AttackError
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates, TwoStageVictim, Victim
from lgp_robust.victims.quick import QuickPasses

ZERO_GRADIENT = (
    "the detector's gradient is zero while objects are still detected, so it is masked or saturated "
    "(rounding, a hard threshold, or scores in place of logits)"
)
_CONFIDENT = 0.5
# Attacks that take the clean detections as labels take those from this score on.
_LABEL_SCORE = 0.3
_CUT = "look for detach(), no_grad, NumPy or an integer cast in its preprocessing or head (lgp-robust check finds it)"


class Search(ABC):
    """The attack on one image. The loop calls ``loss`` and ``step`` in turn until ``done``.

    Attributes:
        clean: The image in grey levels.
        change: The perturbation to show the detector next, in levels, within the budget but not rounded.
        proposals: Where set, a two-stage detector scores these instead of its own.
        passes: Calls of the detector so far.
        targets: Candidates chosen for attack at the start.
        moved: Whether any gradient has been followed.
        unrounded: Whether the detector is shown the change as it is.
    """

    def __init__(self, victim: Victim, clean: Tensor, objects: Objects) -> None:
        self.victim = victim
        self.clean = clean
        self.objects = objects
        self.change = torch.zeros_like(clean)
        self.proposals: Tensor | None = None
        self.passes = 0
        self.targets = 0
        self.moved = False
        self.unrounded = False
        self._history: list[float] = []
        self._pool_size = max(1000, 10 * len(objects))
        self.done = False
        self._best: tuple[tuple[float, float], Tensor] | None = None

    @abstractmethod
    def loss(self, found: Candidates) -> Tensor | None:
        """What to lower, given the candidates for the present change; None where no gradient is wanted."""

    @abstractmethod
    def step(self, gradient: Tensor | None) -> None:
        """Move ``change``, given the loss's gradient per grey level."""

    @property
    def image(self) -> Tensor:
        """The present image as the victim takes it."""
        return self.visible(self.change).add(self.clean).div_(255)

    def begin_at(self, change: Tensor) -> None:
        """Before the first pass, start from this change. A search that keeps its own copy sets that too."""
        self.change = change

    def visible(self, change: Tensor) -> Tensor:
        """A change as it reaches the detector."""
        return change if self.unrounded else change.round()

    def aimed_at_detections(self) -> Self:
        """Take the clean detections as the objects, if there are any. Costs a pass."""
        self.passes += 1
        found = self.victim.detect([self.clean / 255])[0].confident(_LABEL_SCORE)
        found = found[self.victim.box_type.areas(found.boxes) > 0]
        self.objects = Objects.of(found.boxes, found.labels) if len(found) else self.objects
        return self

    def pool(self, found: Candidates) -> Candidates:
        """The best-scoring candidates, which spares the work on most of a dense head's."""
        return found.top(self._pool_size)

    def expose(self, found: Candidates) -> tuple[Exposure, Tensor]:
        """Measure and remember the present change. Returns its exposure, and which objects are still shown.

        A crowd can fill the pool, so no change passes for free of hits until the pool holds all that could be reported.
        """
        while True:
            exposure = Exposure.of(self.pool(found), self.objects, self.victim)
            visibility = exposure.visibility()
            if exposure.hits.any() or self._pool_size >= (found.best_scores >= self.victim.min_score).sum():
                self._remember(visibility)
                return exposure, visibility > 0
            self._pool_size *= 4

    def _remember(self, visibility: Tensor) -> None:
        """Keep the present change if it is the best so far: the least visible objects, then the least energy."""
        left = float(visibility.sum())
        if self._best is None or left <= self._best[0][0]:
            merit = left, float(self.visible(self.change).norm())
            if self._best is None or merit < self._best[0]:
                self._best = merit, self.change
        self._history.append(self._best[0][0])

    def settle(self) -> None:
        """Make the present change the result, whatever came before."""
        assert self._best is not None
        self._best = self._best[0], self.change

    @property
    def improving(self) -> bool:
        """Whether objects are left, and the last quarter of the passes still hid a tenth of them."""
        return bool(self._history) and 0 < self._history[-1] < 0.9 * self._history[(len(self._history) - 1) * 3 // 4]

    @property
    def succeeded(self) -> bool:
        """Whether some change has hidden every object."""
        return self._best is not None and self._best[0][0] == 0

    @property
    def result(self) -> Tensor:
        """The best change, or the latest where none has hidden anything or been measured."""
        if self._best is None or not (self.succeeded or self._best[1].any()):
            return self.change
        return self._best[1]

    def still_detected(self, min_score: float) -> bool:
        """Ask the detector itself whether any object is still found. Costs a pass."""
        self.passes += 1
        final = self.victim.detect([self.image], rounded=not self.unrounded)[0].confident(min_score)
        rows, columns, _ = self.victim.box_type.overlaps(self.objects.boxes, final.boxes, above=MATCH_IOU)
        return bool((self.objects.labels[rows] == final.labels[columns]).any())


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
