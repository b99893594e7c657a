"""Matching one image's detections to its objects, by COCO's rule and by DOTA's."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from lgp_robust.boxes import ROTATED, BoxType
from lgp_robust.structures import Detections, Objects

Rule = Literal["coco", "dota"]

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# Square pixels; both ends belong to the range, as in pycocotools.
SIZES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
HIT, MISS, IGNORED = 1, 0, -1


@dataclass(frozen=True)
class Matches:
    """All that AP needs to know about one image.

    Attributes:
        labels: ``[D]``, for the detections in order of falling score.
        scores: ``[D]``.
        outcomes: ``[D, sizes, IoU thresholds]``: HIT, MISS or IGNORED.
        object_labels: ``[N]``.
        object_counts: ``[N, sizes]``, true where the object has to be found.
    """

    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    outcomes: NDArray[np.int8]
    object_labels: NDArray[np.int64]
    object_counts: NDArray[np.bool_]


def rule_for(box_type: BoxType) -> Rule:
    return "dota" if box_type is ROTATED else "coco"


def match(detections: Detections, objects: Objects, rule: Rule, max_detections: int | None) -> Matches:
    """Match as pycocotools does (``coco``) or as DOTA's scorer and mmrotate do (``dota``).

    ``max_detections`` caps the detections of each class, as COCO's does.
    """
    detections, objects = detections.to("cpu"), objects.to("cpu")
    detections = detections[detections.scores.argsort(descending=True, stable=True)]
    if max_detections is not None and len(detections) > max_detections:
        same_class = detections.labels[:, None] == detections.labels.unique()
        detections = detections[same_class.cumsum(0)[same_class] <= max_detections]

    box_type = objects.box_type
    boxes, object_boxes = detections.boxes.double(), objects.boxes.double()
    areas = box_type.areas(boxes)
    rows, columns, ious = box_type.overlaps(boxes, object_boxes)
    crowds = objects.ignored & (rule == "coco")
    # A crowd is a region, so a detection is judged by how much of it lies inside.
    inside = crowds[columns]
    ious[inside] = box_type.intersection(boxes[rows[inside]], object_boxes[columns[inside]]) / areas[rows[inside]]
    near = (ious >= IOU_THRESHOLDS[0]) & (detections.labels[rows] == objects.labels[columns])
    rows, columns, ious = rows[near], columns[near], ious[near]

    counts = _in_sizes(objects.areas) & ~objects.ignored.numpy()[:, None]
    outcomes = np.where(_in_sizes(areas), MISS, IGNORED).astype(np.int8)[..., None].repeat(len(IOU_THRESHOLDS), 2)
    free = np.ones((len(objects), len(SIZES), len(IOU_THRESHOLDS)), dtype=bool)
    reusable = crowds.numpy()
    matched, lengths = rows.unique_consecutive(return_counts=True)
    ends = lengths.cumsum(0).tolist()
    all_columns, all_ious = columns.numpy(), ious.numpy()
    for row, start, end in zip(matched.tolist(), [0, *ends], ends, strict=False):
        near_objects, overlaps = all_columns[start:end], all_ious[start:end]
        if rule == "dota":
            _take_closest(outcomes[row], near_objects[overlaps.argmax()], overlaps.max(), counts, free)
        else:
            _take_best_free(outcomes[row], near_objects, overlaps, counts, free, reusable)
    labels, scores = detections.labels.numpy(), detections.scores.float().numpy()
    return Matches(labels, scores, outcomes, objects.labels.numpy(), counts)


def _in_sizes(areas: torch.Tensor) -> NDArray[np.bool_]:
    low, high = np.array(list(SIZES.values())).T
    values = areas.numpy()[:, None]
    return np.asarray((values >= low) & (values <= high))


def _take_closest(
    outcome: NDArray[np.int8],
    closest: int,
    overlap: float,
    counts: NDArray[np.bool_],
    free: NDArray[np.bool_],
) -> None:
    """DOTA: a detection has one chance, its closest object, even where that is taken."""
    reached = np.broadcast_to(overlap >= IOU_THRESHOLDS, outcome.shape)
    result = np.where(counts[closest][:, None], np.where(free[closest], HIT, MISS), IGNORED)
    outcome[reached] = result[reached]
    free[closest] &= ~reached


def _take_best_free(
    outcome: NDArray[np.int8],
    near: NDArray[np.int64],
    overlaps: NDArray[np.float64],
    counts: NDArray[np.bool_],
    free: NDArray[np.bool_],
    reusable: NDArray[np.bool_],
) -> None:
    """COCO: the closest object still free, one that counts before one that doesn't, the later on a tie."""
    near, overlaps = near[::-1], overlaps[::-1, None, None]
    merit = np.where(free[near] & (overlaps >= IOU_THRESHOLDS), overlaps + counts[near][..., None], -1)
    sizes, thresholds = np.nonzero(merit.max(0) > 0)
    taken = near[merit.argmax(0)[sizes, thresholds]]
    outcome[sizes, thresholds] = np.where(counts[taken, sizes], HIT, IGNORED)
    free[taken, sizes, thresholds] = reusable[taken]
