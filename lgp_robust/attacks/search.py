"""The state of a gradient attack on one image, and the best change that it has found."""

from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

from lgp_robust.attacks.exposure import Exposure
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates, Victim

# Attacks that take the clean detections as labels take those from this score on.
_LABEL_SCORE = 0.3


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
