"""Each baseline does what its paper says, on a detector where that can be worked out."""

import math

import pytest
import torch
from torch import nn

from lgp_robust.attacks import ATTACKS, LGP
from lgp_robust.attacks.baselines import AFOG, CWA, DAG, MTD, PGD, RAP, PGDBox, PGDClass, TOGMislabeling, TOGUntargeted
from lgp_robust.attacks.lgp.assigner import assign_all, assign_detected
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import Candidates, Victim
from tests.toy import CELL, Proposing, Toy, scene


def logits_on(victim, image, objects):
    (found,) = victim.candidates([image])
    return found.logits[victim.box_type.pairwise_iou(objects.boxes, found.boxes).argmax(1)].detach()


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("name", ["pgd", "pgd-cls", "mtd", "cwa", "tog-vanishing", "tog-untargeted", "afog"])
def test_lowers_the_true_logit_as_far_as_the_budget_allows(name, rotated):
    victim, (image, objects) = Toy(rotated), scene(rotated=rotated)
    (adversarial,) = ATTACKS[name](budget="linf:4")(victim, [image], [objects])
    # It starts at 4, and falls by 2 a level. Vanishing stops where the other classes would take over.
    own = logits_on(victim, adversarial, objects).gather(1, objects.labels[:, None])
    assert own.flatten().tolist() == pytest.approx([-4, -4], abs=0.7 if name in ("afog", "tog-vanishing") else 1e-3)


def test_pgd_gives_arts_image():
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.object_detection import PyTorchObjectDetector

    victim, (image, objects) = Toy(), scene()
    with torch.no_grad():
        victim.body[0].weight += 0.3 * torch.randn_like(victim.body[0].weight)

    class Loss(nn.Module):
        def forward(self, images, targets):
            return {"loss": victim.loss(images, targets).total}

    detector = PyTorchObjectDetector(Loss(), clip_values=(0, 255), attack_losses=("loss",))
    theirs = ProjectedGradientDescent(detector, eps=4, eps_step=1, max_iter=6, verbose=False).generate(
        (image[None] * 255).round().numpy(), [{"boxes": objects.boxes.numpy(), "labels": objects.labels.numpy()}]
    )
    (ours,) = PGD(budget="linf:4", step_size=1, steps=6)(victim, [image], [objects])
    assert ((ours * 255).round() == torch.from_numpy(theirs[0]).round()).float().mean() > 0.999


def test_each_pgd_raises_its_own_loss_and_mtd_takes_the_worse():
    victim, (image, objects) = Toy(), scene(seed=2, count=6)
    images = {kind: kind()(victim, [image], [objects]) for kind in (PGDClass, PGDBox, MTD)}
    clean, by_class, by_box = (victim.loss(each, [objects]) for each in ([image], images[PGDClass], images[PGDBox]))
    assert by_class.classes > max(clean.classes, by_box.classes)
    assert by_box.boxes > clean.boxes
    assert torch.equal(images[MTD][0], images[PGDClass][0])


def test_fabrication_invents_objects_in_the_background():
    victim, (image, objects) = Toy(), scene()
    (adversarial,) = ATTACKS["tog-fabrication"]()(victim, [image], [objects])
    assert len(victim.detect([adversarial])[0].confident(0.5)) == 12


@pytest.mark.parametrize(("target", "wrong"), [("likeliest", 1), ("least-likely", 2)])
def test_mislabeling_reaches_the_class_that_it_aims_at(target, wrong):
    image = torch.full((3, CELL, CELL), 120 / 255) + torch.tensor([14, 4, 0])[:, None, None] / 255
    objects = Objects.of(torch.tensor([[0, 0, CELL, CELL]]), torch.tensor([0]))
    (adversarial,) = TOGMislabeling(target=target, budget="linf:16")(Toy(), [image], [objects])
    assert Toy().detect([adversarial])[0].confident(0.5).labels.tolist() == [wrong]


def test_tog_takes_the_clean_detections_as_labels():
    image, objects = scene()
    elsewhere = Objects.of(objects.boxes, (objects.labels + 1) % 3)
    assert torch.equal(*(TOGUntargeted()(Toy(), [image], [each])[0] for each in (objects, elsewhere)))


def test_afog_without_attention_is_tog():
    image, objects = scene()
    plain, still, learning = (
        attack(Toy(), [image], [objects])[0]
        for attack in (TOGUntargeted(), AFOG(attention_rate=0), AFOG(attention_rate=0.3))
    )
    assert torch.equal(plain, still)
    assert not torch.equal(plain, learning)


def test_cwa_averages_within_each_class_first():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    found = Candidates.from_scores(
        boxes + torch.tensor([[0], [0], [2]]) * torch.tensor([1, 0, 1, 0]),
        torch.tensor([[0.5, 0.1], [0.25, 0.1], [0.1, 0.8]]),
    )
    expected = ((math.log(2) + math.log(4)) / 2 + (-math.log(0.8) + 1 - 80 / 120)) / 2
    assert CWA().objective(found, Objects.of(boxes, torch.tensor([0, 0, 1]))).item() == pytest.approx(-expected)


def test_dag_steps_by_half_a_level_and_stops_when_no_candidate_is_right():
    victim, (image, objects) = Toy(), scene(count=1)
    (short,) = DAG(steps=4)(victim, [image], [objects])
    assert ((short - image).abs().max() * 255).round() == 2
    (outcome,) = DAG().run(victim, [image], [objects])
    # The true logit falls from 4 to logit(0.1), by 1.5 for each level on the true and the wrong channel.
    # That takes 5 levels, which ten steps round to, and a pass to see it.
    assert outcome.cost.passes == 11
    assert logits_on(victim, outcome.image, objects)[0, objects.labels[0]] == pytest.approx(4 - 1.5 * 5, abs=1e-3)


def test_rap_takes_steps_of_length_20_and_stops_at_40_db():
    victim, (image, objects) = Proposing(), scene()
    (first,) = RAP(steps=1, unrounded=True)(victim, [image], [objects])
    assert ((first - image) * 255).norm() == pytest.approx(20, abs=0.01)
    (last,) = RAP(stop_psnr=48)(victim, [image], [objects])
    assert -10 * (last - image).square().mean().log10() == pytest.approx(47.5, abs=1.2)
    assert logits_on(victim, last, objects).max() < 0


class Bare(Victim):
    def __init__(self):
        super().__init__(["thing"])

    def forward(self, images):
        raise AssertionError("a refusal needs no pass")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "training loss") for name in ("pgd-cls", "pgd-reg", "tog-untargeted", "afog")),
        ("rap", "region proposal network"),
        ("dag", "wrong class"),
        ("tog-mislabeling", "wrong class"),
    ],
)
def test_an_attack_that_cannot_apply_says_why(name, reason):
    with pytest.raises(InputError, match=f"{name} does not apply.*{reason}"):
        ATTACKS[name]()(Bare(), [], [])


def test_the_ablations_original_targets():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [50, 0, 60, 10], [90, 0, 100, 10], [100, 0, 110, 10]])
    found = Candidates.from_scores(boxes, torch.tensor([[0.8], [0.9], [0.9], [0.1], [0.2]]))
    objects = Objects.of(boxes[[0, 4]], torch.zeros(2))
    assert [each.tolist() for each in assign_all(found, objects)] == [[0, 1, 2, 3, 4], [0, 0, 0, 1, 1]]
    assert [each.tolist() for each in assign_detected(found, objects)] == [[1], [0]]


def test_the_heat_map_and_the_adaptor_each_free_more_of_an_object():
    image, objects = scene()

    def heat_left(limiter):
        search = LGP(limiter=limiter).search(Toy(), image * 255, objects)
        search.steps = 5
        search.loss(Toy().candidates([image.mean(0).expand(3, -1, -1)])[0])
        return search.limiter.heat[objects.box_type.mask(objects.boxes, (48, 64))].mean().item()

    # The mean distance from a square's centre is 0.3826 sides.
    assert [heat_left(each) for each in ("uniform", "fixed", "adaptive")] == pytest.approx([1, 0.541, 0], abs=0.02)
