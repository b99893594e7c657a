"""What every attack promises."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lgp_robust.attacks import ATTACKS, LGP, Budget, LGPFast
from lgp_robust.attacks.loop import GradientAttack
from lgp_robust.errors import AttackError, InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import TwoStageVictim
from tests.toy import CELL, Fragile, Proposing, Toy, scene, snapshot

GRADIENT_ATTACKS = [kind for kind in ATTACKS.values() if issubclass(kind, GradientAttack)]
CHANGING = [kind for kind in ATTACKS.values() if kind.name != "none"]


@pytest.fixture(params=[LGP, LGPFast], ids=lambda kind: kind.name)
def attack(request):
    """Those that promise to hide every object."""
    return request.param()


@pytest.fixture(params=CHANGING, ids=lambda kind: kind.name)
def bounded(request):
    return request.param(budget="linf:3")


def psnr(clean, adversarial):
    return -10 * math.log10(float((clean.double() - adversarial.double()).square().mean()) or 1e-30)


def hits(victim, image, objects):
    (found,) = victim.detect([image])
    close = victim.box_type.pairwise_iou(objects.boxes, found.boxes) > 0.5
    return int((close & (objects.labels[:, None] == found.labels)).any(1).sum())


@pytest.mark.parametrize("rotated", [False, True])
def test_hides_every_object_with_an_8_bit_image(attack, rotated):
    victim, (image, objects) = Toy(rotated), scene(count=3, rotated=rotated)
    assert hits(victim, image, objects) == 3
    (adversarial,) = attack(victim, [image], [objects])
    assert hits(victim, adversarial, objects) == 0
    assert torch.equal(adversarial, (adversarial * 255).round().clamp(0, 255) / 255)


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("kind", ATTACKS.values(), ids=ATTACKS)
def test_budgets_hold_after_rounding(kind, rotated):
    image, objects = scene(rotated=rotated)
    (bounded,) = kind(budget="linf:2")(Proposing(rotated), [image], [objects])
    assert ((bounded - image).abs() * 255).round().max() == (0 if kind.name == "none" else 2)
    (bounded,) = kind(budget="psnr:52")(Proposing(rotated), [image], [objects])
    assert psnr(image, bounded) >= 52
    assert kind.name == "none" or psnr(image, bounded) < 53


def test_images_stay_8_bit_and_in_range_where_they_are_black_or_white(bounded):
    image, objects = scene()
    image[:, 1::16], image[:, 2::16] = 0, 1
    (adversarial,) = bounded(Proposing(), [image], [objects])
    assert torch.equal(adversarial, (adversarial * 255).round().clamp(0, 255) / 255)
    assert 0 < (adversarial - image).abs().max() < 3.001 / 255


def test_only_the_seed_decides_the_random_numbers(bounded):
    image, objects = scene()
    (first,) = bounded(Proposing(), [image], [objects])
    victim = Proposing()
    state = torch.manual_seed(5).get_state()
    assert torch.equal(bounded(victim, [image], [objects])[0], first)
    assert torch.equal(torch.get_rng_state(), state)
    others = [replace(bounded, seed=seed)(victim, [image], [objects])[0] for seed in (1, 2, 3)]
    if bounded.name in ("noise", "dag", "tog-mislabeling"):
        assert not all(torch.equal(other, first) for other in others)


@pytest.mark.parametrize("region", ["objects", "objects:0.5", "box:0,0,64,30"])
def test_nothing_changes_outside_the_region(bounded, region):
    image, objects = scene(seed=1, count=6)
    victim, seen = Proposing(), []
    victim.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    (adversarial,) = replace(bounded, region=region)(victim, [image], [objects])
    allowed = torch.zeros(48, 64, dtype=torch.bool)
    inset = {"objects": 0, "objects:0.5": 4}.get(region)
    for x1, y1, x2, y2 in (
        [[0, 0, 64, 30]] if inset is None else objects.boxes.long() + torch.tensor([1, 1, -1, -1]) * inset
    ):
        allowed[y1:y2, x1:x2] = True
    changed = (torch.cat([adversarial[None], *seen]) != image).any(1).any(0)
    assert changed[allowed].any()
    assert not changed[~allowed].any()


def test_unrounded_images_keep_the_budget(bounded):
    image, objects = scene()
    (adversarial,) = replace(bounded, budget="psnr:52", unrounded=True)(Proposing(), [image], [objects])
    assert psnr(image, adversarial) == pytest.approx(52, abs=0.01)
    assert ((adversarial * 255).round() - adversarial * 255).abs().max() > 0.05


def test_a_budget_covers_an_earlier_attacks_change_too(bounded):
    image, objects = scene()
    victim, seen = Proposing(), []
    victim.register_forward_pre_hook(lambda _, given: seen.append(((given[0] - image).abs() * 255).round().max()))
    (outcome,) = bounded.run(victim, [image], [objects], starts=[image + 9 / 255])
    assert ((outcome.image - image).abs() * 255).round().max() == max(seen, default=3) == 3


@pytest.mark.parametrize("region", ["object", "objects:0", "objects:1,2", "box:1,2,3", "box:5,0,1,9", "box:a,b,c,d"])
def test_a_bad_region_is_refused(region):
    with pytest.raises(InputError, match="region"):
        LGP(region=region)


def test_a_region_outside_the_image_fails_rather_than_leave_it_clean():
    image, objects = scene()
    with pytest.raises(AttackError, match="no pixel"):
        LGP(region="box:100,100,200,200")(Toy(), [image], [objects])


@pytest.mark.parametrize("kind", GRADIENT_ATTACKS, ids=lambda kind: kind.name)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda images: images.detach(), "no gradient"),
        (lambda images: (images * 255).round() / 255, "zero while objects are still detected"),
        (lambda images: images + (images * 0).sqrt(), "gradient is NaN"),
    ],
)
def test_no_attack_goes_on_without_a_gradient(kind, spoil, cause):
    image, objects = scene()
    with pytest.raises(AttackError, match=cause):
        kind()(broken(spoil), [image], [objects])


@pytest.mark.parametrize(("levels", "left"), [(3, 2), (4, 0)])
def test_reaches_the_linear_models_optimum_under_a_budget(attack, levels, left):
    # The logit is 4 and falls by 2 a level, and a detection is dropped under logit(0.05) = -2.94.
    image, objects = scene()
    (adversarial,) = replace(attack, budget=f"linf:{levels}")(Toy(), [image], [objects])
    assert hits(Toy(), adversarial, objects) == left


@given(st.floats(30, 70), st.floats(0.1, 40), st.booleans())
def test_a_psnr_budget_is_kept_and_used(decibels, scale, whole):
    change = torch.randn(3, 60, 60, generator=torch.Generator().manual_seed(1)) * scale
    change = change.sign() * math.ceil(scale) if whole else change
    reached = psnr(torch.zeros(()), Budget("psnr", decibels).project(change).round() / 255)
    assert decibels <= reached <= max(decibels, psnr(torch.zeros(()), change.round() / 255)) + 0.3


@pytest.mark.parametrize("decibels", [69, 75, 80])
def test_a_sign_step_fills_even_the_faintest_budget(decibels):
    change = Budget("psnr", decibels).project(torch.randn(3, 300, 400).sign())
    assert decibels <= psnr(torch.zeros(()), change.round() / 255) <= decibels + 0.5


@pytest.mark.parametrize("text", ["2", "linf", "l2:3", "linf:0.03", "linf:8/255", "linf:0", "psnr:nan", "psnr:-4"])
def test_a_bad_budget_is_refused(text):
    with pytest.raises(InputError, match="budget"):
        Budget.parse(text)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in CHANGING if kind.name != "noise"], ids=lambda kind: kind.name)
def test_the_model_is_left_as_found(kind, fails):
    attack, victim = kind(budget="linf:4"), type("Both", (Fragile, Proposing), {})().train()
    victim.body[2].eval()
    victim.body[0].weight.requires_grad_(False)
    victim.body[1].weight.grad = torch.ones(3)
    victim.trunk = lambda: [victim.body]
    before = snapshot(victim)
    image, objects = scene()
    if fails:
        image[:, 0, 0] = 1
        with pytest.raises(RuntimeError, match="cannot take"):
            attack(victim, [image], [objects])
    else:
        assert not torch.equal(attack(victim, [image], [objects])[0], image)
    assert snapshot(victim) == before


def broken(change_images=lambda images: images, change_found=lambda found: found):
    class Broken(Proposing):
        def forward(self, images):
            return [change_found(found) for found in super().forward(change_images(images))]

    return Broken()


@pytest.mark.parametrize(
    ("victim", "cause"),
    [
        (broken(lambda images: images.detach()), "scores have no gradient"),
        (broken(lambda images: images.detach().requires_grad_()), "no gradient reaches the image"),
        (
            broken(change_found=lambda found: replace(found, boxes=found.boxes.detach())),
            "boxes have no gradient",
        ),
        (broken(lambda images: (images * 255).round() / 255), "zero while objects are still detected"),
        (broken(lambda images: images + (images * 0).sqrt()), "gradient is NaN"),
        (
            broken(change_found=lambda found: replace(found, logits=found.logits * math.nan)),
            "outputs hold NaN",
        ),
    ],
)
def test_a_broken_gradient_fails_with_its_cause(attack, victim, cause):
    image, objects = scene()
    with pytest.raises(AttackError, match=cause):
        attack(victim, [image], [objects])


def test_candidates_that_are_not_what_is_scored_fail(attack):
    victim, (image, objects) = broken(change_found=lambda found: replace(found, boxes=found.boxes / 64)), scene()
    victim.infer = Toy().infer
    with pytest.raises(AttackError, match="nothing to aim at"):
        attack(victim, [image], [objects])


def test_an_object_is_attacked_though_a_thousand_others_score_higher(attack):
    image, objects = scene(size=(35 * CELL, 35 * CELL), count=1)
    crowd = image.clone()
    crowd[0] += 20 / 255
    image = torch.where(objects.box_type.mask(objects.boxes, image.shape[1:]), image, crowd)
    victim = Toy()
    victim.max_detections = 2000
    assert hits(victim, image, objects) == 1
    assert hits(victim, attack(victim, [image], [objects])[0], objects) == 0


def test_a_perturbation_that_rounds_to_nothing_fails():
    image, objects = scene()
    with pytest.raises(AttackError, match="rounds to nothing"):
        LGP(steps=1, learning_rate=1e-3)(Toy(), [image], [objects])


def test_ignored_objects_and_empty_images_are_left_alone(bounded):
    image, objects = scene()
    crowds = {"boxes": objects.boxes, "labels": objects.labels, "iscrowd": torch.ones(2)}
    nothing = {"boxes": torch.zeros(0), "labels": torch.zeros(0)}
    for outcome in bounded.run(Proposing(), [image, image], [crowds, nothing]):
        assert torch.equal(outcome.image, image)
        assert outcome.cost.passes == 0


def test_an_images_result_does_not_depend_on_its_company(bounded):
    images, objects = zip(*(scene(seed, size) for seed, size in enumerate([(48, 64), (32, 32), (64, 48)])), strict=True)
    together = bounded(Proposing(), images, objects)
    for row in (2, 1, 0):
        assert torch.equal(bounded(Proposing(), [images[row]], [objects[row]])[0], together[row])


def test_passes_are_the_calls_of_the_detector(bounded):
    victim, (image, objects) = Proposing(), scene()
    calls = []
    victim.register_forward_hook(lambda *_: calls.append(1))
    assert bounded.run(victim, [image], [objects])[0].cost.passes == len(calls)
    assert len(calls) > 1 or bounded.name == "noise"


class TwoStageToy(Toy, TwoStageVictim):
    def propose(self, images):
        return [found.boxes for found in self(images)]

    def refine(self, images, proposals):
        cells = [(self.box_type.centres(boxes) // CELL).long() for boxes in proposals]
        rows = [each[:, 1] * (images.shape[3] // CELL) + each[:, 0] for each in cells]
        return [found[each] for found, each in zip(Toy.forward(self, images), rows, strict=True)]


def test_lgp_does_not_trust_fixed_proposals():
    class Misleading(TwoStageToy):
        def refine(self, images, proposals):
            return [replace(found, logits=found.logits - 100) for found in super().refine(images, proposals)]

    image, objects = scene()
    (adversarial,) = LGP(learning_rate=0.03)(Misleading(), [image], [objects])
    assert hits(Toy(), adversarial, objects) == 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda image, objects: (image * 255, objects), "must lie in 0..1"),
        (lambda image, objects: ((image * 255).byte(), objects), "floating-point"),
        (lambda image, objects: (image.permute(1, 2, 0), objects), r"\[3, H, W\]"),
        (lambda image, objects: (image, Objects.of(objects.boxes / 64, objects.labels)), "normalised"),
        (lambda image, objects: (image, Objects.of(objects.boxes.flip(1), objects.labels)), "end before"),
        (lambda image, objects: (image, Objects.of(objects.boxes, objects.labels + 3)), "3 classes"),
        (lambda image, objects: (image, scene(rotated=True)[1]), "targets are rotated"),
    ],
)
def test_input_that_would_weaken_the_attack_is_refused(spoil, cause):
    image, objects = spoil(*scene())
    with pytest.raises(InputError, match=cause):
        LGP()(Toy(), [image], [objects])


@pytest.mark.parametrize(
    "settings", [{"steps": 0}, {"learning_rate": -1}, {"targets_by_iou": 0, "targets_by_score": 0}]
)
def test_settings_that_would_do_nothing_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        LGP(**settings)
