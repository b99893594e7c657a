"""From the records of images to the figures of a run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from lgp_robust.attacks import Attack
from lgp_robust.metrics.average_precision import Precision, check_rule, precision_of
from lgp_robust.metrics.base import share
from lgp_robust.metrics.blinding import Comparison, Tally, check_threshold, compare, total
from lgp_robust.metrics.effort import mean_cost
from lgp_robust.metrics.fid import fid_of
from lgp_robust.metrics.matching import HIT, IGNORED, Matches, Rule, match
from lgp_robust.metrics.quality import quality_of
from lgp_robust.results.pictures import outlines
from lgp_robust.results.record import Accuracy, Control, Fates, Group, Results
from lgp_robust.results.scored import Record, Scored
from lgp_robust.structures import Detections, Objects


@dataclass(frozen=True)
class Scoring:
    """The rules that a run is scored by. ``scored`` lists the labels that the data has at all."""

    classes: tuple[str, ...]
    rule: Rule
    max_detections: int
    threshold: float
    scored: Sequence[int] | None

    def __post_init__(self) -> None:
        check_rule(self.rule, self.max_detections)
        check_threshold(self.threshold)

    def matches(self, found: Detections, objects: Objects) -> Matches:
        return match(found, objects, self.rule, self.max_detections if self.rule == "coco" else None)

    def precision(self, images: Mapping[str, Matches]) -> Precision:
        # Equal scores are ranked in the order of their images, which must not depend on how a run went.
        return precision_of((images[name] for name in sorted(images)), self.classes, self.rule)

    def results(self, records: Mapping[str, Record], attack: Attack | None) -> Results:
        settings = ({} if attack is None else attack.described()) | {"max_detections": self.max_detections}
        images = {name: each for name, each in sorted(records.items()) if isinstance(each, Scored)}
        scored = None if self.scored is None else torch.tensor(self.scored, dtype=torch.long)
        before = {name: self.matches(each.clean, each.objects) for name, each in images.items()}
        after = {name: self.matches(each.adversarial, each.objects) for name, each in images.items()}
        counts = {
            name: compare(each.clean, each.adversarial, each.objects, self.threshold, scored, each.chosen)
            for name, each in images.items()
        }
        overall = total(counts.values())
        features = [each.features for each in images.values() if each.features is not None]
        aimed = any(each.chosen is not None for each in images.values())
        return Results(
            clean=_accuracy(self.precision(before), overall.clean),
            adversarial=_accuracy(self.precision(after), overall.adversarial),
            hidden_share=overall.hidden_share,
            quality=replace(quality_of([each.distortion for each in images.values()]), fid=fid_of(features)),
            cost=mean_cost([each.cost for each in images.values()]),
            ap_rule=self.rule,
            threshold=self.threshold,
            labels="model" if any(each.model_labelled for each in images.values()) else "data",
            images=len(images),
            nothing_to_attack=sum(each.clean.objects == each.spared for each in counts.values()),
            failures={name: each for name, each in sorted(records.items()) if isinstance(each, str)},
            classes=self.classes,
            per_image={name: _entry(each, counts[name], before[name], after[name]) for name, each in images.items()},
            settings=settings,
            attack_version=1 if attack is None else attack.version,
            fates=_fates(overall),
            control=_control(overall) if aimed else None,
            gallery={name: self._exhibit(each) for name, each in images.items() if each.pictures},
        )

    def _exhibit(self, image: Scored) -> dict[str, Any]:
        assert image.pictures is not None
        return image.pictures | {
            "clean_boxes": outlines(image.clean.confident(self.threshold), self.classes),
            "attacked_boxes": outlines(image.adversarial.confident(self.threshold), self.classes),
        }


def _accuracy(precision: Precision, counts: Tally) -> Accuracy:
    return Accuracy(
        **asdict(precision),
        **asdict(counts),
        boxed_share=share(counts.boxed, counts.objects),
        invented_share=share(counts.invented, counts.judged),
    )


def _fates(counts: Comparison) -> Fates:
    vanished = counts.hidden - counts.relabelled - counts.moved
    return Fates(counts.clean.found - counts.hidden, vanished, counts.moved, counts.relabelled)


def _control(counts: Comparison) -> Control:
    others = Group(counts.spared, counts.spared_found, counts.spared_hidden)
    chosen = Group(
        counts.clean.objects - others.objects, counts.clean.found - others.found, counts.hidden - others.hidden
    )
    return Control(chosen, others)


def _entry(image: Scored, counts: Comparison, before: Matches, after: Matches) -> dict[str, Any]:
    return {
        "digest": image.digest,
        "objects": dict(Counter(before.object_labels[before.object_counts[:, 0]].tolist())),
        "hidden": counts.hidden,
        "quality": asdict(image.distortion),
        "cost": asdict(image.cost),
        "clean": asdict(counts.clean) | _compact(before),
        "adversarial": asdict(counts.adversarial) | _compact(after),
    }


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
