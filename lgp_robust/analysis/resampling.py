"""mAP50 for many reweightings of the images at once, which makes a bootstrap take seconds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lgp_robust.analysis.stored import Run
from lgp_robust.scenes import scene_of

Part = Literal["clean", "adversarial"]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

RESAMPLES = 1000
_CHUNK = 100


def scenes_of(names: Sequence[str]) -> Integers:
    """A number from 0 for each image. Tiles of a scene share one."""
    keys = [scene_of(name) for name in names]
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def draws(scenes: int, count: int = RESAMPLES) -> Floats:
    """``[scenes, count]``: how often each scene is in each resample. The same on every call."""
    return np.random.default_rng(0).multinomial(scenes, np.full(scenes, 1 / scenes), count).T.astype(np.float64)


@dataclass(frozen=True)
class _Ranking:
    """One class's detections, reduced to what AP needs.

    Attributes:
        objects: ``[scenes]``, how many there are to find.
        hits: ``[H]``, each hit's scene, best score first.
        misses: ``[H, scenes]``, the misses between each hit and the one before.
    """

    objects: Floats
    hits: Integers
    misses: sparse.csr_array
    present: NDArray[np.bool_]

    def curve(self, weights: Floats) -> tuple[Floats, Floats]:
        """``[H, resamples]``: the recall at each hit, and the best precision from there on."""
        found = (weights[self.hits] * self.present[:, None]).cumsum(0)
        precision = found / np.maximum(found + (self.misses @ weights).cumsum(0), 1)
        return found / np.maximum(self.objects @ weights, 1), np.maximum.accumulate(precision[::-1])[::-1]


@dataclass(frozen=True)
class Rankings:
    """A run's clean or attacked detections at IoU 0.5, for each class that has objects."""

    classes: list[_Ranking]
    recalls: Floats
    scenes: int

    @classmethod
    def of(cls, run: Run, part: Part, names: Sequence[str], scenes: Integers) -> Self:
        """For the images of these names, which lie in those scenes."""
        # Equal scores rank in the order of the run's own names.
        order = sorted(range(len(names)), key=names.__getitem__)
        images, scenes, count = [run["per_image"][names[row]] for row in order], scenes[order], int(scenes.max()) + 1

        def joined(key: str) -> Iterator[float]:
            return chain.from_iterable(image[part][key] for image in images)

        labels, hits, ignored = (np.fromiter(joined(key), np.int64) for key in ("labels", "hits", "ignored"))
        scores = np.fromiter(joined("scores"), np.float32)
        owners = scenes.repeat([len(image[part]["labels"]) for image in images])
        objects = np.zeros((len(run["classes"]), count))
        for scene, image in zip(scenes, images, strict=True):
            for label, number in image["objects"].items():
                objects[int(label), scene] += number

        ranked = np.argsort(-scores, kind="stable")
        ranked = ranked[ignored[ranked] & 1 == 0]
        ranked_labels, classes = labels[ranked], []
        for label in np.flatnonzero(objects.any(1)):
            rows = ranked[ranked_labels == label]
            hit = hits[rows] & 1 == 1
            before, total = hit.cumsum(), int(hit.sum())
            counted = ~hit & (before < total)
            misses = sparse.csr_array(
                (np.ones(counted.sum()), (before[counted], owners[rows[counted]])), (total, count)
            )
            classes.append(_Ranking(objects[label], owners[rows[hit]], misses, np.ones(total, bool)))
        return cls(classes, np.linspace(0, 1, 101 if run["ap_rule"] == "coco" else 11, dtype=np.float64), count)

    def map50(self, weights: Floats | None = None) -> Floats:
        """One figure per column of ``[scenes, resamples]`` weights; by default, the run's own."""
        weights = np.ones((self.scenes, 1)) if weights is None else weights
        chunks = [np.ascontiguousarray(weights[:, at : at + _CHUNK]) for at in range(0, weights.shape[1], _CHUNK)]
        return np.concatenate([self._map50(chunk) for chunk in chunks])

    def _map50(self, weights: Floats) -> Floats:
        total, classes = np.zeros(weights.shape[1]), np.zeros(weights.shape[1])
        for each in self.classes:
            recall, precision = each.curve(weights)
            reached = np.diff(np.searchsorted(self.recalls, recall, side="right"), axis=0, prepend=0)
            total += (reached * precision).sum(0) / len(self.recalls)
            classes += each.objects @ weights > 0
        return np.asarray(total / np.maximum(classes, 1))

    def precision_curve(self) -> Floats:
        """The mean precision over classes at each of ``recalls``. Its own mean is mAP50."""
        curves = (each.curve(np.ones((self.scenes, 1))) for each in self.classes)
        sampled = [np.append(precision, 0)[np.searchsorted(recall[:, 0], self.recalls)] for recall, precision in curves]
        return np.asarray(np.mean(sampled or [np.zeros_like(self.recalls)], axis=0))

    def thinned(self, share: float, seed: int) -> Self:
        """As if an attack had hidden this share of the hits, at random."""
        random = np.random.default_rng(seed)
        return replace(self, classes=[replace(c, present=random.random(len(c.hits)) >= share) for c in self.classes])


@dataclass(frozen=True)
class Estimate:
    """A figure, with the standard error and the central 95% interval of its resamples."""

    value: float
    error: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, resampled: Floats) -> Self:
        # Centred on the figure: a resample that lacks a rare class has another mean, which would shift percentiles.
        low, high = value + np.quantile(resampled - resampled.mean(), [0.025, 0.975])
        return cls(value, float(resampled.std()), float(low), float(high))


def map50_estimate(rankings: Rankings) -> Estimate:
    found = Estimate.of(float(rankings.map50()[0]), rankings.map50(draws(rankings.scenes)))
    return replace(found, low=max(found.low, 0), high=min(found.high, 1))


def rankings_of(run: Run, part: Part) -> Rankings:
    names = list(run["per_image"])
    return Rankings.of(run, part, names, scenes_of(names))
