"""Mean average precision, for horizontal and rotated boxes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lgp_robust.errors import InputError
from lgp_robust.metrics.base import PerImageMetric, mean, names_for
from lgp_robust.metrics.matching import HIT, IGNORED, IOU_THRESHOLDS, SIZES, Matches, Rule, match
from lgp_robust.structures import Detections, Objects, Target

_Curve = NDArray[np.float64]
_AT_50, _AT_75 = 0, 5


@dataclass(frozen=True)
class Precision:
    """Average precisions in 0..1, or None where there is no object to find.

    Attributes:
        map: The mean over IoU thresholds from 0.5 to 0.95, as are the figures by size.
        map50_all_point: mAP50 as the exact area under the curve. The others sample it: at 101 recalls under
            the ``coco`` rule, and at 11 under ``dota``.
        by_class: ``ap`` and ``ap50`` of each class that has objects, by name.
    """

    map: float | None
    map50: float | None
    map75: float | None
    map_small: float | None
    map_medium: float | None
    map_large: float | None
    map50_all_point: float | None
    by_class: dict[str, dict[str, float]]


class MeanAveragePrecision(PerImageMetric[Matches]):
    """mAP by COCO's rule (equal to pycocotools) or by DOTA's (equal to mmrotate, difficult objects ignored).

    Args:
        classes: The name of each label.
        rule: How detections are matched, and how the precision curve is sampled.
        max_detections: Detections kept per image and class under the ``coco`` rule. DOTA has no cap.
    """

    higher_is_better = True

    def __init__(self, classes: Sequence[str], rule: Rule = "coco", max_detections: int = 100) -> None:
        super().__init__()
        check_rule(rule, max_detections)
        self.classes, self.rule = tuple(classes), rule
        self.max_detections = max_detections if rule == "coco" else None

    def update(
        self, detections: Sequence[Detections], targets: Sequence[Target], names: Sequence[str] | None = None
    ) -> None:
        for found, target, name in zip(detections, targets, names_for(targets, names), strict=True):
            self.keep(name, match(found, Objects.parse(target), self.rule, self.max_detections))

    def summary(self) -> Precision:
        return precision_of(self.records().values(), self.classes, self.rule)


def check_rule(rule: Rule, max_detections: int) -> None:
    if rule not in get_args(Rule) or max_detections < 1:
        raise InputError(f"rule is coco or dota and max_detections over 0, not {rule!r} and {max_detections}")


def precision_of(images: Iterable[Matches], classes: Sequence[str], rule: Rule) -> Precision:
    """Average precisions over a set of matched images."""
    images = list(images)
    if not images:
        return Precision(None, None, None, None, None, None, None, {})
    joined = Matches(*(np.concatenate([getattr(each, field.name) for each in images]) for field in fields(Matches)))
    order = np.argsort(-joined.scores, kind="stable")
    labels = joined.labels[order]
    sampled = _sampled_at(np.linspace(0, 1, 101 if rule == "coco" else 11, dtype=np.float64))

    tables: dict[int, _Curve] = {}  # per class: [sizes, thresholds], NaN for a size without objects
    exact = []
    for label in np.unique(joined.object_labels[joined.object_counts[:, 0]]).tolist():
        outcomes = joined.outcomes[order[labels == label]]
        totals = joined.object_counts[joined.object_labels == label].sum(0)
        tables[label] = np.full((len(SIZES), len(IOU_THRESHOLDS)), np.nan)
        for size in np.flatnonzero(totals):
            tables[label][size] = [sampled(*_curve(each, totals[size])) for each in outcomes[:, size].T]
        recall, precision = _curve(outcomes[:, 0, _AT_50], totals[0])
        exact.append(float(np.diff(recall, prepend=0) @ precision))

    def over_classes(size: int, thresholds: int | slice = slice(None)) -> float | None:
        values = [float(table[size, thresholds].mean()) for table in tables.values()]
        return mean([value for value in values if not np.isnan(value)])

    return Precision(
        map=over_classes(0),
        map50=over_classes(0, _AT_50),
        map75=over_classes(0, _AT_75),
        map_small=over_classes(1),
        map_medium=over_classes(2),
        map_large=over_classes(3),
        map50_all_point=mean(exact),
        by_class={
            classes[label]: {"ap": float(table[0].mean()), "ap50": float(table[0, _AT_50])}
            for label, table in tables.items()
        },
    )


def _curve(outcomes: NDArray[np.int8], total: int) -> tuple[_Curve, _Curve]:
    """Recall at each hit, and the best precision from there on."""
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1
    hits = np.arange(1, len(ranks) + 1)
    return hits / total, np.maximum.accumulate((hits / ranks)[::-1])[::-1]


def _sampled_at(recalls: _Curve) -> Callable[[_Curve, _Curve], float]:
    return lambda recall, precision: float(np.append(precision, 0)[np.searchsorted(recall, recalls)].mean())
