import math

import pytest
import torch

from lgp_robust.attacks import LGPFast
from lgp_robust.attacks.exposure import Exposure
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates
from tests.toy import CELL, Toy, scene


def test_comes_near_the_smallest_perturbation_of_a_linear_model():
    image, objects = scene(count=1)
    (adversarial,) = LGPFast(steps=25)(Toy(), [image], [objects])
    # The logit must fall from 4 to logit(0.05), along a gradient of length sqrt(1.5) / CELL per level.
    smallest = (4 - math.log(0.05 / 0.95)) * CELL / math.sqrt(1.5)
    assert smallest <= ((adversarial - image) * 255).norm() <= 1.3 * smallest


def test_steps_grow_as_far_as_a_robust_detector_needs():
    victim, (image, objects) = Toy(), scene()
    with torch.no_grad():
        victim.body[0].weight /= 10
        victim.body[0].bias.fill_(-3.5)
    for (x1, y1, x2, y2), label in zip(objects.boxes.long().tolist(), objects.labels, strict=True):
        image[label, y1:y2, x1:x2] += 70 / 255
    assert len(victim.detect([image])[0]) == 2
    (outcome,) = LGPFast().run(victim, [image], [objects])
    assert len(victim.detect([outcome.image])[0]) == 0
    assert outcome.cost.passes < 24


@pytest.mark.parametrize(("settings", "boxed"), [({}, 1), ({"tolerance": 0}, 0), ({"budget": "linf:40"}, 0)])
def test_a_last_wrong_class_box_may_stay_but_never_a_hit_or_under_a_budget(settings, boxed):
    image, objects = scene(count=8)
    x1, y1, x2, y2 = objects.boxes[0].long()
    image[(objects.labels[0] + 1) % 3, y1:y2, x1:x2] += 55 / 255
    (adversarial,) = LGPFast(steps=6, overtime=8, **settings)(Toy(), [image], [objects])
    (found,) = Toy().detect([adversarial])
    rows, owners, _ = objects.box_type.overlaps(found.boxes, objects.boxes, above=0.5)
    assert (found.labels[rows] != objects.labels[owners]).all()
    assert len(found.confident(0.5)) == boxed


def test_each_image_stops_when_its_own_objects_are_hidden():
    (faint, objects), (strong, _) = scene(), scene()
    faint = torch.lerp(faint, faint.amin(0).expand_as(faint), 0.5)
    easy, hard = LGPFast().run(Toy(), [faint, strong], [objects, objects])
    assert 1 < easy.cost.passes < hard.cost.passes


@pytest.mark.parametrize(
    ("left", "scores", "best_class_only", "visibility"),
    [
        (0, [0.8, 0.1], False, 2.8),
        (0, [0.2, 0.1], False, 1.2),
        (0, [0.01, 0.1], False, 0),
        (0, [0.01, 0.9], False, 1),
        (0, [0.2, 0.4], False, 1.2),
        (0, [0.2, 0.4], True, 0),
        (5, [0.8, 0.1], False, 0),
    ],
)
def test_an_object_is_hidden_only_when_it_is_neither_a_hit_nor_boxed(left, scores, best_class_only, visibility):
    victim = Toy()
    victim.best_class_only = best_class_only
    found = Candidates.from_scores(torch.tensor([[left, 0.0, left + 10, 10]]), torch.tensor([scores]))
    objects = Objects.of(torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([0]))
    assert Exposure.of(found, objects, victim).visibility().item() == pytest.approx(visibility)


@pytest.mark.parametrize("settings", [{"steps": 0}, {"overtime": 0.5}, {"momentum": 2}, {"step_size": math.nan}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        LGPFast(**settings)
