"""The Metric behind every run: it keeps a record per image, and reads them as one result."""

from collections.abc import Collection, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from lgp_robust.attacks import Attack
from lgp_robust.metrics import quality
from lgp_robust.metrics.base import PerImageMetric
from lgp_robust.metrics.fid import FidWeights, Inception
from lgp_robust.metrics.matching import Rule
from lgp_robust.results.pictures import pictures_of
from lgp_robust.results.record import Results
from lgp_robust.results.scored import Record, Scored, digest_of
from lgp_robust.results.scoring import Scoring
from lgp_robust.structures import Detections, Objects, Sample, hashed_pixels, to_bytes

T = TypeVar("T", Objects, Detections)


class Scoreboard(PerImageMetric[Record]):
    """The arguments are those of ``MeanAveragePrecision``, ``Blinding`` and ``FrechetDistance``.

    Attributes:
        attack: What made the images, for the results to name.
        pictured: The names of the images to keep pictures of.
    """

    def __init__(
        self,
        classes: Sequence[str],
        rule: Rule,
        max_detections: int,
        threshold: float,
        scored: Sequence[int] | None,
        fid: FidWeights | None,
    ) -> None:
        super().__init__()
        self.scoring = Scoring(tuple(classes), rule, max_detections, threshold, scored)
        self.inception = None if fid is None else Inception(fid)
        self.attack: Attack | None = None
        self.pictured: Collection[str] = ()

    def update(self, name: str, record: Record) -> None:
        self.keep(name, record)

    def measure(self, sample: Sample, before: Detections, after: Detections) -> Scored:
        """An image's record, given the detections on its clean and on its present version."""
        assert sample.objects is not None
        clean = sample.image if sample.clean is None else sample.clean
        with torch.autocast(clean.device.type, enabled=False):
            return Scored(
                _own(sample.objects),
                _own(before),
                _own(after),
                distortion=quality.distortion(clean, sample.image, sample.objects, rounded=not sample.unrounded),
                cost=sample.cost,
                digest=digest_of(hashed_pixels(to_bytes(clean)), None if sample.model_labelled else sample.objects),
                model_labelled=sample.model_labelled,
                chosen=None if sample.chosen is None else sample.chosen.cpu(),
                features=None if self.inception is None else self.inception(torch.stack([clean, sample.image])).cpu(),
                pictures=pictures_of(clean, sample.image) if sample.name in self.pictured else None,
            )

    def summary(self) -> Results:
        """The figures over all processes. Every process must call it."""
        return self.scoring.results(self.records(), self.attack)

    def compute(self) -> dict[str, Tensor]:
        return {name: torch.tensor(value) for name, value in self.summary().headline().items()}


def _own(rows: T) -> T:
    """A view would keep, and be stored with, the whole of a detector's output."""
    return type(rows)(*(part.detach().to("cpu", copy=True).contiguous() for part in vars(rows).values()))
