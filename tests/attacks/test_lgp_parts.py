"""LGP's parts against values worked out on paper."""

import math

import pytest
import torch
import torch.nn.functional as F

from lgp_robust.attacks import LGP
from lgp_robust.attacks.lgp.assigner import assign, track
from lgp_robust.attacks.lgp.attacker import class_loss, location_loss, shape_loss
from lgp_robust.attacks.lgp.limiter import Limiter
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates
from tests.toy import Toy, scene


def tensor(*rows):
    return torch.tensor(rows, dtype=torch.float32)


def test_shape_loss():
    # 10 x 1 against 1 x 0.1: (9 - 0.5) + 0.9^2 / 2.
    assert shape_loss(tensor([5, 5, 15, 6]), 0.1).item() == pytest.approx(8.905)
    # 10 x 4 against 30 x 12, whatever the angle: 19.5 + 7.5.
    assert shape_loss(tensor([0, 0, 10, 4, 1]), 3).item() == pytest.approx(27)


def test_location_loss():
    # They share 6 x 9.5 = 57 of 143; the centres are 4 and 0.5 apart: 3.5 + 0.125.
    box, true = tensor([4, 0.5, 14, 10.5]), tensor([0, 0, 10, 10])
    assert location_loss(box, true).item() == pytest.approx(57 / 143 - 3.625)
    # A square turned by 45 degrees covers 2 (sqrt 2 - 1) of itself.
    turned = location_loss(tensor([3, 3, 2, 2, math.pi / 4]), tensor([3, 3, 2, 2, 0]))
    assert turned.item() == pytest.approx(1 / math.sqrt(2))


def test_class_loss():
    softmax = Candidates(torch.zeros(1, 4), tensor([5, 3, 2]).log()[None, 0], "softmax")
    assert class_loss(softmax, "auto").item() == pytest.approx(-0.2)
    assert class_loss(softmax, "cross-entropy").item() == pytest.approx(-math.log(0.2))
    # Best class 0.8, times centerness 0.5: background 0.6.
    sigmoid = Candidates(torch.zeros(1, 4), tensor([0.8, 0.3]).logit(), "sigmoid", quality=tensor(0.5))
    assert class_loss(sigmoid, "auto").item() == pytest.approx(-math.log(0.6))
    assert class_loss(sigmoid, "logit").item() == pytest.approx(-0.6)


def test_attack_loss_averages_box_terms_sums_the_class_term_and_skips_background():
    boxes = tensor([0, 0, 10, 10], [0, 0, 10, 10], [2, 0, 12, 10])
    targets = Candidates(boxes, tensor([0.9, 0.1], [0.6, 0.4], [0.01, 0.99]).log(), "softmax")
    settings = LGP(shape_weight=2, location_weight=3, class_weight=5, background_score=0.05)
    shape = (17 + 17 + 0) / 3
    location = (1 + 1 + (80 / 120 - 1.5)) / 3
    loss = settings.attack_loss(targets, tensor([0, 0, 10, 10]).expand(3, 4))
    assert loss.item() == pytest.approx(2 * shape + 3 * location + 5 * (-0.1 - 0.4))


def test_shape_scale_follows_the_box_type():
    box = tensor([0, 0, 10, 10, 0])
    settings = LGP(location_weight=0, class_weight=0)
    assert settings.attack_loss(Candidates(box, tensor([5]), "sigmoid"), box).item() == pytest.approx(2 * 19.5)


def test_heat_map():
    # An 8 x 6 box (diagonal 10) centred on the pixel in row 10, column 10; its region is 12 x 9.
    heat = Limiter(tensor([6.5, 7.5, 14.5, 13.5]), (24, 24), foreground_scale=1.5, heat_scale=2).heat
    assert heat[10, 10] == 0
    assert heat[13, 14].item() == pytest.approx(2 * 5 / 10)
    assert heat[10, 12].item() == pytest.approx(2 * 2 / 10)
    assert heat[14, 16].item() == pytest.approx(2 * math.hypot(4, 6) / 10)
    assert heat[10, 17] == heat[15, 10] == heat[0, 0] == 1


def test_heat_map_turns_with_a_rotated_box():
    heat = Limiter(tensor([10.5, 10.5, 16, 2, math.pi / 4]), (24, 24), 1, 2).heat
    assert heat[13, 13].item() == pytest.approx(2 * math.hypot(3, 3) / math.hypot(16, 2))
    assert heat[7, 13] == 1


def test_overlaps_take_the_least_heat_and_the_adaptor_frees_hidden_objects():
    limiter = Limiter(tensor([6.5, 7.5, 14.5, 13.5], [9.5, 7.5, 17.5, 13.5]), (24, 24), 1, 2)
    assert limiter.heat[10, 12].item() == pytest.approx(0.2)
    limiter.adapt(torch.tensor([True, False]))
    assert limiter.heat[10, 7] == 0
    assert limiter.heat[10, 16].item() == pytest.approx(0.6)
    limiter.adapt(torch.tensor([False, False]))
    assert limiter.heat[10, 7].item() == pytest.approx(0.6)


def test_distance_gradient_is_that_of_equation_8():
    limiter = Limiter(tensor([2, 2, 9, 7]), (12, 12), 1.5, 2)
    perturbation = (2 * torch.randn(3, 12, 12)).requires_grad_()
    weighted = perturbation * limiter.heat
    distance = F.smooth_l1_loss(weighted, torch.zeros_like(weighted), reduction="sum") + 0.1 * weighted.norm()
    (expected,) = torch.autograd.grad(distance, perturbation)
    torch.testing.assert_close(limiter.distance_gradient(perturbation.detach(), 0.1), expected)


def candidates(lefts, scores):
    return Candidates.from_scores(tensor(*([left, 0, left + 10, 10] for left in lefts)), tensor(*scores)[:, None])


def test_assigner_takes_the_closest_then_the_most_confident_for_each_object():
    found = candidates([0, 1, 2, 5, 6, 50, 101], [0.1, 0.1, 0.3, 0.2, 0.9, 0.99, 0.5])
    objects = Objects.of(tensor([0, 0, 10, 10], [100, 0, 110, 10]), torch.zeros(2))
    targets = assign(found, objects, by_iou=2, by_score=1)
    assert list(zip(targets.owners.tolist(), targets.rows.tolist(), strict=True)) == [
        (0, 0),
        (0, 1),
        (0, 4),
        (1, 6),
    ]


def test_tracking_follows_the_box_when_another_candidate_takes_it_over():
    found = candidates([40, 0, 1], [0.9, 0.01, 0.8])
    assert track(found, tensor([0, 0, 10, 10]), torch.tensor([0]), 1).rows.tolist() == [2]


def test_the_first_step_is_adamaxs_learning_rate_in_units_of_imagenets_deviation():
    image, objects = scene()
    (adversarial,) = LGP(steps=1)(Toy(), [image], [objects])
    assert ((adversarial - image).abs().max() * 255).round() == round(0.1 * 57.6)
