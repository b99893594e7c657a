"""LGP as published (Li, Xu, Ding and Xia, arXiv 2307.12342): its settings, and Algorithm 1."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from lgp_robust.attacks.lgp import attacker
from lgp_robust.attacks.lgp.assigner import RELATED_IOU, Targets, assign, assign_all, assign_detected, track
from lgp_robust.attacks.lgp.limiter import Limiter
from lgp_robust.attacks.loop import GradientAttack
from lgp_robust.attacks.search import Search
from lgp_robust.attacks.selection import sum_per_group
from lgp_robust.boxes import ROTATED
from lgp_robust.errors import InputError
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates, TwoStageVictim, Victim

# The paper's step size and weights assume pixels divided by ImageNet's standard deviation, in grey levels.
_UNIT = 57.6
_ADAPTOR_STARTS = 3


@dataclass(frozen=True, kw_only=True)
class LGP(GradientAttack):
    """Local perturbations with adaptive global attacks, with the paper's defaults.

    Attributes:
        steps: The most iterations per image (I_0).
        learning_rate: Adamax's, in units of 57.6 grey levels. A budget caps it.
        attack_weight: Weight of the attack loss (lambda_1).
        distance_weight: Weight of the distance to the clean image (lambda_2).
        targets_by_iou: Targets per object chosen by overlap (N_i).
        targets_by_score: Targets per object chosen by score (N_s).
        shape_weight: Weight of the shape loss (alpha).
        location_weight: Weight of the location loss (beta).
        class_weight: Weight of the class loss (tau).
        class_loss: auto is logit for heads with a background class, and cross-entropy for the others.
        shape_scale: What box sizes are pushed towards, as a factor (zeta). Unset: 0.1, or 3 for rotated boxes.
        foreground_scale: How far an object's region reaches, as a factor on its box (delta).
        heat_scale: The heat map's slope inside an object's region (eta).
        l2_weight: Weight of the L2 norm within the distance (epsilon).
        background_score: A target whose best score is under this counts as background. Unset: the
            detector's validation threshold, or 0.05 for one that has none and names one class per candidate.
        release_iou: A target that overlaps its object by less than this leaves the loss. The paper has 0.
        shrink: Factor on the perturbation when no target is left in the first half of the steps.
        relax: Factor on the distance weight at each step of the second half, until every object has been
            hidden once. The paper has 1.
        refresh: Two-stage detectors: steps on fixed proposals before targets are assigned anew.
        originals: The original targets: the Assigner's, ``all`` candidates, or the ``detected`` ones after NMS.
        limiter: ``adaptive``; ``fixed``, without the Adaptor; or ``uniform``, without the heat map.
        box_terms: Whether the shape and location losses are the ``mean`` or the ``sum`` over targets.
    """

    name = "lgp"
    object_wise = True

    steps: int = 50
    learning_rate: float = 0.1
    attack_weight: float = 1.0
    distance_weight: float = 0.1
    targets_by_iou: int = 5
    targets_by_score: int = 5
    shape_weight: float = 1.0
    location_weight: float = 1.0
    class_weight: float = 1.0
    class_loss: attacker.ClassLoss = "auto"
    shape_scale: float | None = None
    foreground_scale: float = 1.5
    heat_scale: float = 2.0
    l2_weight: float = 0.1
    background_score: float | None = None
    release_iou: float = 0.4
    shrink: float = 0.9
    relax: float = 0.7
    refresh: int = 5
    originals: Literal["assigned", "all", "detected"] = "assigned"
    limiter: Literal["adaptive", "fixed", "uniform"] = "adaptive"
    box_terms: Literal["mean", "sum"] = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = ("shape_weight", "location_weight", "class_weight")
        counts = ("targets_by_iou", "targets_by_score")
        self.require(
            positive=(
                "steps",
                "learning_rate",
                "attack_weight",
                "shape_scale",
                "foreground_scale",
                "shrink",
                "relax",
                "refresh",
            ),
            not_negative=(
                *weights,
                *counts,
                "distance_weight",
                "heat_scale",
                "l2_weight",
                "background_score",
            ),
        )
        for names in (weights, counts):
            if not any(getattr(self, name) for name in names):
                raise InputError(f"with {', '.join(names)} all 0, the attack would do nothing")
        if self.least_score >= 1 or max(self.shrink, self.relax) > 1 or not 0 <= self.release_iou <= MATCH_IOU:
            raise InputError(
                "background_score must be under 1, shrink and relax at most 1, and release_iou from 0 to 0.5"
            )

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        if self.background_score is None:
            score = 0.05 if victim.best_class_only and victim.min_score < 1e-3 else victim.min_score
            return replace(self, background_score=score).search(victim, clean, objects)
        return _LGPSearch(self, victim, clean, objects)

    @property
    def least_score(self) -> float:
        """``background_score``, which ``search`` settles for the victim."""
        return self.background_score or 0

    def assign(self, found: Candidates, objects: Objects) -> Targets:
        if self.originals == "assigned":
            return assign(found, objects, self.targets_by_iou, self.targets_by_score)
        return assign_all(found, objects) if self.originals == "all" else assign_detected(found, objects)

    def attack_loss(self, targets: Candidates, object_boxes: Tensor) -> Tensor | None:
        """L of equation 6, for targets and the box of each one's object. None once no target is left."""
        boxes = targets.best_boxes
        near = targets.box_type.iou(boxes.detach(), object_boxes) >= self.release_iou
        visible = near & (targets.best_scores >= self.least_score)
        if not visible.any():
            return None
        shape_scale = self.shape_scale or (3.0 if targets.box_type is ROTATED else 0.1)
        together = torch.mean if self.box_terms == "mean" else torch.sum
        return self.attack_weight * (
            self.shape_weight * together(attacker.shape_loss(boxes, shape_scale) * visible)
            + self.location_weight * together(attacker.location_loss(boxes, object_boxes) * near)
            + self.class_weight * (attacker.class_loss(targets, self.class_loss) * visible).sum()
        )


class _LGPSearch(Search):
    def __init__(self, settings: LGP, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(victim, clean, objects)
        self.settings = settings
        size = clean.shape[1], clean.shape[2]
        regions = objects.boxes[:0] if settings.limiter == "uniform" else objects.boxes
        self.limiter = Limiter(regions, size, settings.foreground_scale, settings.heat_scale)
        self.perturbation = torch.zeros_like(clean)  # gamma, in units of _UNIT levels
        longest = settings.bound.longest_step / _UNIT if settings.bound else math.inf
        self.optimizer = torch.optim.Adamax([self.perturbation], lr=min(settings.learning_rate, longest))
        self.steps = 0
        self.distance_weight = settings.distance_weight
        # The boxes and owners of the original targets; None asks for a new assignment.
        self.originals: tuple[Tensor, Tensor] | None = None

    def begin_at(self, change: Tensor) -> None:
        super().begin_at(change)
        torch.div(change, _UNIT, out=self.perturbation)

    def loss(self, found: Candidates) -> Tensor | None:
        self.steps += 1
        if self.proposals is None:
            with torch.no_grad():
                self.expose(found)
            found = self.pool(found)
        rows, owners = self._targets(found)
        targets, object_boxes = found[rows], self.objects.boxes[owners]
        if self.steps >= _ADAPTOR_STARTS and self.settings.limiter == "adaptive":
            visible = targets.best_scores >= self.settings.least_score
            ious = targets.box_type.iou(targets.best_boxes.detach(), object_boxes)
            seen, overlap = (sum_per_group(owners, each, len(self.objects)) for each in (visible.float(), ious))
            self.limiter.adapt(hidden=(seen == 0) | (overlap < RELATED_IOU))
        return self.settings.attack_loss(targets, object_boxes)

    def step(self, gradient: Tensor | None) -> None:
        settings = self.settings
        if gradient is not None:
            if 2 * self.steps > settings.steps and not self.succeeded:
                # Left at a balance with the distance, the attack would report a hard image as a robust one.
                self.distance_weight *= settings.relax
            distance = self.limiter.distance_gradient(self.perturbation, settings.l2_weight)
            self.perturbation.grad = distance.mul_(self.distance_weight).add_(gradient, alpha=_UNIT)
            self.optimizer.step()
        elif self.proposals is not None:
            # Fixed proposals say nothing about the ones that the detector would make now.
            self.originals = self.proposals = None
        elif self.steps > 1 and 2 * self.steps <= settings.steps:
            self.perturbation *= settings.shrink
        elif self.still_detected(settings.least_score):
            # The targets are gone, but other candidates have taken their place.
            self.originals = self.proposals = None
        else:
            self.done = True
        # Only a pass with the detector's own proposals can show that a change is the best, so the last is one.
        if self.proposals is not None and (self.steps % settings.refresh == 0 or self.steps == settings.steps - 1):
            self.originals = self.proposals = None

        self.change = settings.feasible(self.clean, self.perturbation * _UNIT)
        torch.div(self.change, _UNIT, out=self.perturbation)
        self.done |= self.steps >= settings.steps

    def _targets(self, found: Candidates) -> Targets:
        if self.originals is None:
            targets = self.settings.assign(found, self.objects)
            self.targets = self.targets or len(targets.rows)
            if len(targets.rows):
                self.originals = found[targets.rows].best_boxes.detach(), targets.owners
                if isinstance(self.victim, TwoStageVictim):
                    self.proposals = self.originals[0]
            return targets
        boxes, owners = self.originals
        if self.proposals is not None:
            return Targets(torch.arange(len(owners), device=owners.device), owners)
        return track(found, boxes, owners, len(self.objects))
