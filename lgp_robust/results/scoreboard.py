"""All the metrics of a run, fed together and read as one record."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import nn
from torchmetrics import Metric

from lgp_robust.metrics import Blinding, Effort, FrechetDistance, ImageQuality, MeanAveragePrecision
from lgp_robust.metrics.average_precision import Precision
from lgp_robust.metrics.base import PerImageMetric, share
from lgp_robust.metrics.blinding import Tally
from lgp_robust.metrics.fid import FidWeights
from lgp_robust.metrics.matching import HIT, IGNORED, Matches, Rule
from lgp_robust.results.record import Accuracy, Results
from lgp_robust.structures import Detections, Sample, to_bytes


@dataclass(frozen=True)
class _Entry:
    failure: str | None = None
    digest: str = ""
    model_labelled: bool = False


class _Register(PerImageMetric[_Entry]):
    """Which images took part, and which failed."""

    def update(self, name: str, entry: _Entry) -> None:
        self.keep(name, entry)

    def summary(self) -> _Entry:
        return _Entry("; ".join(entry.failure for entry in self.records().values() if entry.failure) or None)


class Scoreboard(nn.Module):
    """The arguments are those of ``MeanAveragePrecision``, ``Blinding`` and ``FrechetDistance``."""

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
        self.clean = MeanAveragePrecision(classes, rule, max_detections)
        self.adversarial = MeanAveragePrecision(classes, rule, max_detections)
        self.blinding = Blinding(threshold, scored)
        self.quality = ImageQuality()
        self.effort = Effort()
        self.fid = None if fid is None else FrechetDistance(fid)
        self.register = _Register()

    def add(self, sample: Sample, before: Detections, after: Detections) -> None:
        """Score an image, given the detections on its clean and on its present version."""
        assert sample.objects is not None
        clean = sample.image if sample.clean is None else sample.clean
        names, targets = [sample.name], [sample.objects]
        self.clean.update([before], targets, names)
        self.adversarial.update([after], targets, names)
        self.blinding.update([before], [after], targets, names)
        self.quality.update([clean], [sample.image], targets, names)
        self.effort.update([sample.cost], names)
        if self.fid is not None:
            self.fid.update([clean], [sample.image], names)
        digest = hashlib.sha256(str(list(clean.shape)).encode())
        for part in (to_bytes(clean), *([] if sample.model_labelled else vars(sample.objects).values())):
            digest.update(part.cpu().numpy().tobytes())
        self.register.update(sample.name, _Entry(None, digest.hexdigest()[:16], sample.model_labelled))

    def add_failure(self, name: str, cause: str) -> None:
        """Also takes the image out of any metric that had scored it before the failure."""
        for metric in self.children():
            assert isinstance(metric, PerImageMetric)
            metric.forget(name)
        self.register.update(name, _Entry(cause))

    def reset(self) -> None:
        for metric in self.children():
            assert isinstance(metric, Metric)
            metric.reset()

    def results(self) -> Results:
        """The figures over all processes. Every process must call it."""
        entries, comparisons = self.register.records(), self.blinding.records()
        before, after = self.clean.records(), self.adversarial.records()
        distortions, costs = self.quality.records(), self.effort.records()
        total = self.blinding.summary()
        return Results(
            clean=_accuracy(self.clean.summary(), total.clean),
            adversarial=_accuracy(self.adversarial.summary(), total.adversarial),
            hidden_share=total.hidden_share,
            quality=replace(self.quality.summary(), fid=None if self.fid is None else self.fid.summary().fid),
            cost=self.effort.summary(),
            ap_rule=self.clean.rule,
            threshold=self.blinding.threshold,
            labels="model" if any(entry.model_labelled for entry in entries.values()) else "data",
            images=len(comparisons),
            nothing_to_attack=sum(not each.clean.objects for each in comparisons.values()),
            failures={name: entry.failure for name, entry in entries.items() if entry.failure},
            classes=self.clean.classes,
            per_image={
                name: {
                    "digest": entries[name].digest,
                    "objects": dict(Counter(before[name].object_labels[before[name].object_counts[:, 0]].tolist())),
                    "hidden": comparison.hidden,
                    "quality": asdict(distortions[name]),
                    "cost": asdict(costs[name]),
                    "clean": asdict(comparison.clean) | _compact(before[name]),
                    "adversarial": asdict(comparison.adversarial) | _compact(after[name]),
                }
                for name, comparison in comparisons.items()
            },
        )


def _accuracy(precision: Precision, counts: Tally) -> Accuracy:
    return Accuracy(
        **asdict(precision),
        **asdict(counts),
        boxed_share=share(counts.boxed, counts.objects),
        invented_share=share(counts.invented, counts.judged),
    )


def _compact(matches: Matches) -> dict[str, Any]:
    """Enough to work out mAP again for any subset of the images: one bit per IoU threshold."""
    outcomes = matches.outcomes[:, 0]
    bits = [1 << threshold for threshold in range(outcomes.shape[1])]
    return {
        "labels": matches.labels.tolist(),
        # NumPy prints the fewest digits that give the same float32 back, which keeps the ranking exact.
        "scores": [float(text) for text in matches.scores.astype(str)],
        "hits": ((outcomes == HIT) @ bits).tolist(),
        "ignored": ((outcomes == IGNORED) @ bits).tolist(),
    }
