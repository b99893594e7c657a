"""Runs of an imaginary detector, whose robustness is known."""

import json

import numpy as np

from lgp_robust.analysis.gate import Gate
from lgp_robust.analysis.stored import Run
from lgp_robust.errors import InputError


def world(seed, images=150, classes=5):
    """Each image's difficulty, and its objects' classes."""
    random = np.random.default_rng(seed)
    return [(random.normal(), random.integers(classes, size=1 + random.poisson(5))) for _ in range(images)]


def content(scenes, seed, strength=0.0, misses=4, classes=5, name="{}.png".format):
    """A results file's content. An object survives by a coin whose odds its image and ``strength`` set."""
    random, per_image = np.random.default_rng([seed, 1]), {}
    for number, (difficulty, labels) in enumerate(scenes):
        kept = labels[random.random(len(labels)) < 1 / (1 + np.exp(difficulty + strength))]
        found = {
            "labels": [*kept.tolist(), *random.integers(classes, size=misses).tolist()],
            "scores": [*random.uniform(0.3, 1, len(kept)).round(4), *random.uniform(0, 0.6, misses).round(4)],
            "hits": [1] * len(kept) + [0] * misses,
            "ignored": [0] * (len(kept) + misses),
        }
        objects = {str(label): int((labels == label).sum()) for label in np.unique(labels)}
        per_image[name(number)] = {"digest": f"{number:016x}", "objects": objects, "clean": found, "adversarial": found}
    return {
        "schema_version": 1,
        "complete": True,
        "failures": {},
        "images": len(scenes),
        "clean": {"map50": 0.5},
        "adversarial": {"map50": 0.5},
        "quality": {"changed": len(scenes)},
        "cost": {},
        "ap_rule": "coco",
        "labels": "data",
        "classes": [str(label) for label in range(classes)],
        "settings": {"attack": {"name": "lgp-fast"}, "budget": "linf:2"},
        "per_image": per_image,
    }


class Simulated:
    """Stands in for what ``evaluate`` returns."""

    def __init__(self, *given, **options):
        self.content = content(*given, **options)

    def to_json(self):
        return json.dumps(self.content)

    @property
    def run(self):
        return Run.read(self)


def outcome(seed, strength, images=150):
    """Whether a run passes against an independent baseline on the same images; None where the gate refuses."""
    scenes = world(seed, images)
    try:
        return Gate(baseline=Simulated(scenes, 2 * seed)).judge(Simulated(scenes, 2 * seed + 1, strength)).passed
    except InputError:
        return None
