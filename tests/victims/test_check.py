"""Each way of breaking the contract gets the finding that names it."""

import pytest
import skimage.data
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import box_convert
from torchvision.transforms.functional import to_tensor

from lgp_robust.boxes import ROTATED
from lgp_robust.structures import from_bytes, to_bytes
from lgp_robust.victims import Candidates, Victim
from lgp_robust.victims.base import straight_through
from lgp_robust.victims.check import check_victim, clearest

SHAPES = "candidates have the right shapes and units"
REPEATABLE = "detections are repeatable"
CONTAINED = "candidates contain the final detections"
SCORES = "the scores' gradient reaches the pixels"
BOXES = "the boxes' gradient reaches the pixels"
DIFFERENCES = "the gradient agrees with finite differences"
INDEPENDENT = "images in a batch are independent"
AS_FOUND = "the model is left as found"


@pytest.fixture(scope="module")
def image():
    return to_tensor(skimage.data.coffee()[::6, ::6])[:, :64, :96]


def unchanged(value):
    return value


class Toy(Victim):
    """A sound detector with a box per 8 x 8 cell, until a function is put on its pixels, boxes or logits."""

    def __init__(self, pixels=unchanged, boxes=unchanged, logits=unchanged, activation="sigmoid", **contract):
        super().__init__(**{"classes": ["cup", "spoon"]} | contract)
        self.net = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.Tanh(), nn.Conv2d(16, 6, 3, padding=1))
        self.pixels, self.boxes, self.logits, self.activation = pixels, boxes, logits, activation

    def forward(self, images):
        maps = 4 * self.net(self.pixels(images))
        centres = 8.0 * torch.cartesian_prod(*map(torch.arange, maps.shape[2:])).flip(1) + 4
        reach, logits = maps.flatten(2).mT.split([4, 2], dim=2)
        boxes = centres.repeat(1, 2) + (4 + F.softplus(reach)) * torch.tensor([-1, -1, 1, 1])
        pairs = zip(self.boxes(boxes), self.logits(logits), strict=True)
        return [Candidates(*pair, self.activation) for pair in pairs]


class DeployedOnBgr(Toy):
    def infer(self, images):
        return super().infer(images.flip(1))


class DeployedAtAnotherScale(Toy):
    def infer(self, images):
        return [type(each)(each.boxes * 1.05, each.scores, each.labels) for each in super().infer(images)]


class Counting(Toy):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, images):
        self.calls += 1
        return super().forward(images)


class Freezing(Toy):
    def forward(self, images):
        self.net.requires_grad_(False)
        return super().forward(images)


class Training(Toy):
    def forward(self, images):
        self.net.train()
        return super().forward(images)


class ReturningTuples(Toy):
    def forward(self, images):
        return [(each.boxes, each.logits) for each in super().forward(images)]


def rounded(images):
    return straight_through(from_bytes(to_bytes(images)), images)


def halved(value):
    return (value + value.detach()) / 2


def red_only(images):
    return torch.cat([images[:, :1], images[:, 1:].detach()], dim=1)


def problems(victim, image):
    return {finding.clause: finding.problem for finding in check_victim(victim, image) if finding.problem}


@pytest.mark.parametrize("pixels", [unchanged, rounded])
def test_a_sound_victim_has_no_findings(image, pixels):
    assert problems(Toy(pixels), image) == {}


BROKEN = {
    "detached pixels": (lambda: Toy(pixels=torch.detach), {SCORES, BOXES, DIFFERENCES}, "detach()"),
    "detached scores": (lambda: Toy(logits=torch.detach), {SCORES, DIFFERENCES}, "scores have no gradient"),
    "detached boxes": (lambda: Toy(boxes=torch.detach), {BOXES}, "boxes have no gradient"),
    "rounded pixels": (lambda: Toy(lambda x: (x * 255).round() / 255), {SCORES, BOXES, DIFFERENCES}, "zero"),
    "halved gradient": (lambda: Toy(halved), {DIFFERENCES}, "2 times as much"),
    "halved behind rounding": (lambda: Toy(lambda x: halved(rounded(x))), {DIFFERENCES}, "2 times as much"),
    "reversed gradient": (lambda: Toy(lambda x: 2 * x.detach() - x), {DIFFERENCES}, "change -1"),
    "two channels cut": (lambda: Toy(red_only), {DIFFERENCES}, "gradient misses"),
    "normalised boxes": (lambda: Toy(boxes=lambda b: b / 96), {SHAPES}, "normalised"),
    "centre and size": (lambda: Toy(boxes=lambda b: box_convert(b, "xyxy", "cxcywh")), {SHAPES}, "centre"),
    "probabilities": (lambda: Toy(logits=torch.sigmoid), {SHAPES}, "from_scores"),
    "a class too many": (lambda: Toy(classes=["cup", "spoon", "fork"]), {SHAPES}, "3 classes are named"),
    "no background column": (lambda: Toy(activation="softmax"), {SHAPES}, "the logits score 1"),
    "BGR": (DeployedOnBgr, {CONTAINED}, "colour order"),
    "box scale": (DeployedAtAnotherScale, {CONTAINED}, "box scale"),
    "blind": (lambda: Toy(logits=lambda x: x - 20), {CONTAINED}, "nothing is detected"),
    "batch statistics": (lambda: Toy(lambda x: x - x.mean((0, 2, 3), True)), {INDEPENDENT}, "other images"),
    "moving buffer": (Counting, {AS_FOUND}, "calls"),
    "frozen weights": (Freezing, {AS_FOUND}, "net.0.weight"),
    "switched mode": (lambda: Training().eval(), {AS_FOUND}, "the mode of net"),
}


@pytest.mark.parametrize(("make", "clauses", "words"), BROKEN.values(), ids=BROKEN)
def test_a_fault_breaks_its_own_clauses_only(image, make, clauses, words):
    found = problems(make(), image)
    assert found.keys() == clauses
    assert words in " ".join(found.values())


@pytest.mark.parametrize(
    ("make", "clause", "words"),
    [
        (lambda: Toy(lambda x: F.dropout(x, 0.2)), REPEATABLE, "dropout"),
        (lambda: Toy(box_type=ROTATED), SHAPES, "box_type is rotated"),
        (lambda: Toy(logits=lambda x: x * torch.nan), SHAPES, "NaN"),
        (lambda: Toy(lambda x: torch.from_numpy(x.numpy())), SCORES, "RuntimeError"),
        (ReturningTuples, SHAPES, "not tuple"),
    ],
)
def test_a_fault_that_spoils_many_clauses_is_still_named(image, make, clause, words):
    assert words in problems(make(), image)[clause]


def test_the_clearest_image_is_chosen(image):
    victim = Toy()
    victim.logits = lambda logits: logits - 20 * (logits.std() < 0.2)
    flat = torch.zeros_like(image)
    victim.net[0].bias.data.zero_()
    victim.net[2].bias.data.zero_()
    assert clearest(victim, [flat, image, flat]) is image
    assert clearest(ReturningTuples(), [flat, image]) is flat
