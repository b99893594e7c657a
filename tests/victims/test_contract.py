"""One suite for every architecture of every framework."""

import copy

import pytest
import skimage.data
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from lgp_robust.attacks import ATTACKS
from lgp_robust.boxes import HORIZONTAL
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import ProposingVictim, TrainableVictim, TwoStageVictim
from lgp_robust.victims.check import check_victim
from tests import zoo

MODELS = zoo.models()
CLASSES = ("cup", "spoon", "saucer")


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """An odd size, so that padding and unequal scale factors show."""
    path = tmp_path_factory.mktemp("photo") / "coffee.png"
    Image.fromarray(skimage.data.coffee()).resize((151, 107)).save(path)
    return path


@pytest.fixture
def image(photo):
    return to_tensor(Image.open(photo))


def build(name, resize, tmp_path_factory):
    torch.manual_seed(0)
    return MODELS[name](tmp_path_factory.mktemp("model"), CLASSES, resize)


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def resized(name, tmp_path_factory):
    return build(name, "model", tmp_path_factory)


@pytest.fixture(scope="module")
def native(name, tmp_path_factory):
    return build(name, "none", tmp_path_factory)


@pytest.fixture(params=["resized", "native"])
def case(request, name):
    return request.getfixturevalue(request.param)


def objects_for(victim):
    boxes = torch.tensor([[40.0, 8, 105, 75], [85, 20, 110, 90], [20, 30, 125, 100]])
    return Objects.of(victim.box_type.from_points(HORIZONTAL.corners(boxes)), torch.arange(3))


def test_keeps_the_contract(case, image):
    assert {finding.clause: finding.problem for finding in check_victim(case.victim, image) if finding.problem} == {}


def test_detect_equals_the_frameworks_inference_on_the_file(case, image, photo):
    (ours,), theirs = case.victim.detect([image]), case.reference(photo)
    assert len(theirs) > 0
    assert ours.labels.tolist() == theirs.labels.tolist()
    torch.testing.assert_close(ours.scores, theirs.scores, atol=1e-5, rtol=0)
    torch.testing.assert_close(ours.boxes, theirs.boxes, atol=1e-2, rtol=0)


def test_given_proposals_give_one_candidate_each(resized, image):
    victim = resized.victim
    if isinstance(victim, TwoStageVictim):
        (proposals,) = victim.proposals([image])
        assert victim.box_type.dims == proposals.shape[1]
        assert len(victim.candidates_for([image], [proposals[:7]])[0]) == 7
    else:
        assert not hasattr(victim, "candidates_for")


def test_the_first_stage_gives_the_proposals_that_the_detector_uses(resized, image):
    victim = resized.victim
    assert isinstance(victim, ProposingVictim) == isinstance(victim, TwoStageVictim)
    if isinstance(victim, ProposingVictim):
        (found,), (proposals,) = victim.first_stage([image.requires_grad_()]), victim.proposals([image])
        frame = torch.tensor([151, 107] * 2)
        ours, theirs = (boxes.clamp(min=0).minimum(frame) for boxes in (found.boxes, victim.box_type.hulls(proposals)))
        assert HORIZONTAL.pairwise_iou(theirs[:10], ours).amax(1).median() > 0.7
        for output in (found.boxes, found.logits):
            assert torch.autograd.grad(output.sum(), image, retain_graph=True)[0].any()


def test_an_unrounded_image_is_seen_as_it_is(resized, image):
    victim, between = resized.victim, (image + 0.4 / 255 * torch.randn_like(image).sign()).clamp(0, 1)
    if not victim.takes_unrounded:
        with pytest.raises(InputError, match="only 8-bit"):
            victim.detect([image], rounded=False)
        return
    (plain,), (same,) = victim.detect([image]), victim.detect([image], rounded=False)
    assert torch.equal(same.scores, plain.scores)
    assert torch.equal(victim.detect([between])[0].scores, plain.scores)
    assert victim.detect([between], rounded=False)[0].scores.tolist() != plain.scores.tolist()


def test_pgd_steps_up_the_training_loss(resized, image):
    victim, objects = resized.victim, [objects_for(resized.victim)]
    (adversarial,) = ATTACKS["pgd"](steps=1, quick=False)(victim, [image], objects)
    with victim.evaluating():
        (gradient,) = torch.autograd.grad(victim.loss([image.requires_grad_()], objects).total, image)
    # Samplers draw other anchors and proposals on each call.
    assert (gradient * (adversarial - image).sign()).sum() > 0.3 * gradient.abs().sum()


def test_the_loss_trains(name, image, tmp_path_factory):
    victim = build(name, "model", tmp_path_factory).victim.eval()
    assert isinstance(victim, TrainableVictim)
    buffers = copy.deepcopy(dict(victim.named_buffers()))
    optimizer = torch.optim.Adam([p for p in victim.parameters() if p.requires_grad], lr=2e-4)
    history = []
    for _ in range(6):
        torch.manual_seed(0)
        losses = victim.loss([image], [objects_for(victim)])
        optimizer.zero_grad()
        losses.total.backward()
        optimizer.step()
        history.append(losses.total.item())
    assert losses.classes > 0
    assert losses.boxes > 0
    assert min(history[1:]) < history[0]
    assert not any(module.training for module in victim.modules())
    assert all(torch.equal(value, buffers[key]) for key, value in victim.named_buffers() if "running" in key)
