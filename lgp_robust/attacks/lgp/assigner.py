"""The Assigner: which candidates to attack for each object, and following them from step to step."""

from typing import NamedTuple

import torch
from torch import Tensor

from lgp_robust.attacks.selection import max_per_group, top_per_group
from lgp_robust.structures import MATCH_IOU, Objects
from lgp_robust.victims import Candidates

# A candidate that overlaps a box by less than this has nothing to do with it.
RELATED_IOU = 0.1
_DETECTED_SCORE = 0.3


class Targets(NamedTuple):
    """Candidates under attack: each one's row among the candidates, and the row of the object it belongs to."""

    rows: Tensor
    owners: Tensor


@torch.no_grad()
def assign(found: Candidates, objects: Objects, by_iou: int, by_score: int) -> Targets:
    """The original targets (T_org): per object, the candidates that overlap it most, then the most confident.

    ``by_iou`` is N_i and ``by_score`` N_s. The score is that of the object's class, among the other candidates
    that overlap it.
    """
    owners, rows, ious = found.box_type.overlaps(objects.boxes, found.best_boxes, above=RELATED_IOU)
    chosen = torch.zeros_like(rows, dtype=torch.bool)
    chosen[top_per_group(owners, ious, by_iou)] = True
    rest = (~chosen).nonzero()[:, 0]
    scores = found.log_scores[rows[rest], objects.labels[owners[rest]]]
    chosen[rest[top_per_group(owners[rest], scores, by_score)]] = True
    return Targets(rows[chosen], owners[chosen])


@torch.no_grad()
def assign_all(found: Candidates, objects: Objects) -> Targets:
    """For the ablation: every candidate before NMS, with the object whose centre is nearest."""
    centres = found.box_type.centres
    owners = torch.cdist(centres(found.best_boxes), centres(objects.boxes)).argmin(1)
    return Targets(torch.arange(len(found), device=owners.device), owners)


@torch.no_grad()
def assign_detected(found: Candidates, objects: Objects) -> Targets:
    """For the ablation: the confident candidates that survive NMS, each with the object that it overlaps most."""
    (rows,) = (found.best_scores >= _DETECTED_SCORE).nonzero(as_tuple=True)
    rows = rows[found.box_type.nms(found.best_boxes[rows], found.best_scores[rows], found.labels[rows], MATCH_IOU)]
    places, owners, ious = found.box_type.overlaps(found.best_boxes[rows], objects.boxes, above=RELATED_IOU)
    closest = top_per_group(places, ious, 1)
    return Targets(rows[places[closest]], owners[closest])


@torch.no_grad()
def track(found: Candidates, original_boxes: Tensor, original_owners: Tensor, object_count: int) -> Targets:
    """The present targets (T_i): the candidates that best match each object's original targets.

    A match is judged by IoU times score. An object keeps at most as many targets as it began with, and no
    candidate twice.
    """
    originals, rows, ious = found.box_type.overlaps(original_boxes, found.best_boxes, above=RELATED_IOU)
    pairs, pair_of = (original_owners[originals] * len(found) + rows).unique(return_inverse=True)
    owners, rows = pairs // max(1, len(found)), pairs % max(1, len(found))
    matches = max_per_group(pair_of, ious, len(pairs), empty=0) * found.best_scores[rows]
    chosen = top_per_group(owners, matches, original_owners.bincount(minlength=object_count))
    return Targets(rows[chosen], owners[chosen])
