"""What the contract suite leaves out: builders, checkpoints, class numbering and thresholds."""

import copy
from urllib.error import URLError

import pytest
import skimage.data
import torch
import torchvision.models
from torch import nn
from torchvision.models import WeightsEnum, detection
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms.functional import to_tensor

from lgp_robust.errors import InputError
from lgp_robust.victims import load_victim
from lgp_robust.victims.check import check_victim
from lgp_robust.victims.quick import QuickPasses
from tests.zoo import torchvision as zoo

CLASSES = ["cup", "spoon"]
SMALL = {"min_size": 64, "max_size": 96}
RCNN = SMALL | {"rpn_post_nms_top_n_test": 10}
DENSE = SMALL | {"score_thresh": 0.001}
FAMILIES = [zoo.make_faster_rcnn, zoo.make_retinanet, zoo.make_fcos, zoo.make_ssd]
BOX = torch.tensor([[20.0, 10, 70, 60]])


@pytest.fixture(scope="module")
def image():
    return to_tensor(skimage.data.coffee()[::5, ::5])


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def fail(*args, **kwargs):
        raise URLError("no route")

    monkeypatch.setattr(WeightsEnum, "get_state_dict", fail)


@pytest.fixture
def _quick_init(monkeypatch):
    """Most of a builder's time goes on random numbers that a checkpoint overwrites."""
    for name in ("kaiming_normal_", "kaiming_uniform_", "normal_", "xavier_uniform_"):
        monkeypatch.setattr(nn.init, name, lambda tensor, *args, **kwargs: tensor)


def as_if_downloaded(name, **arguments):
    """The model that a builder makes around downloaded weights, here with random ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WeightsEnum, "get_state_dict", lambda *args, **kwargs: {})
        patch.setattr(nn.Module, "load_state_dict", lambda *args, **kwargs: None)
        model = torchvision.models.get_model(name, **arguments)
    pool = torch.randn(1 << 22)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            weight = layer.weight.data
            weight.copy_(pool.repeat(weight.numel() // len(pool) + 1)[: weight.numel()].view_as(weight))
            weight /= weight[0].numel() ** 0.5
    return model.eval()


def assert_same_detections(victim, model, image, shift):
    (ours,) = victim.detect([image])
    with torch.no_grad():
        (theirs,) = model.eval()([image])
    kept = theirs["labels"] >= shift
    assert kept.any()
    assert torch.equal(ours.labels + shift, theirs["labels"][kept])
    # Builders differ in whether their norms are frozen, and only the right choice gives the same bits.
    assert torch.equal(ours.scores, theirs["scores"][kept])
    assert torch.equal(ours.boxes, theirs["boxes"][kept])


FROM_COCO = {"weights": "DEFAULT"}
FROM_IMAGENET = {"weights_backbone": "DEFAULT", "num_classes": 3}
FROM_SCRATCH = {"weights_backbone": None, "num_classes": 3}


@pytest.mark.usefixtures("_quick_init")
@pytest.mark.parametrize(
    ("name", "origin", "options", "ours"),
    [
        ("fasterrcnn_resnet50_fpn", FROM_COCO, RCNN | {"box_score_thresh": 0.0}, {}),
        ("fasterrcnn_resnet50_fpn", FROM_IMAGENET, RCNN, {"frozen_norm_eps": 1e-5}),
        ("fasterrcnn_resnet50_fpn_v2", FROM_IMAGENET, RCNN, {}),
        ("fasterrcnn_mobilenet_v3_large_fpn", FROM_IMAGENET, RCNN, {}),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", FROM_SCRATCH, RCNN, {}),
        ("maskrcnn_resnet50_fpn", FROM_SCRATCH, RCNN, {}),
        ("retinanet_resnet50_fpn", FROM_COCO, DENSE, {}),
        ("retinanet_resnet50_fpn_v2", FROM_SCRATCH, DENSE, {}),
        ("fcos_resnet50_fpn", FROM_IMAGENET, DENSE, {}),
        ("ssd300_vgg16", FROM_IMAGENET, {}, {}),
        ("ssdlite320_mobilenet_v3_large", FROM_IMAGENET, {}, {}),
        ("ssdlite320_mobilenet_v3_large", FROM_COCO, {}, {}),
    ],
)
def test_a_checkpoint_gives_the_detections_of_the_model_that_saved_it(name, origin, options, ours, image, tmp_path):
    model = as_if_downloaded(name, **origin, **options)
    path = tmp_path / "model.pth"
    torch.save({"model": model.state_dict()}, path)
    classes = None if origin is FROM_COCO else CLASSES
    victim = load_victim(f"torchvision:{name}", checkpoint=path, classes=classes, **options, **ours)
    path.unlink()
    assert_same_detections(victim, model, image, shift=0 if classes is None else 1)
    assert victim.classes[:2] == (("__background__", "person") if classes is None else ("cup", "spoon"))


def test_published_weights_are_loaded_with_cocos_names(monkeypatch, image):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    options = RCNN | {"box_score_thresh": 0.0}
    model = as_if_downloaded(name, weights="DEFAULT", **options)
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *args, **kwargs: model.state_dict())
    victim = load_victim(f"torchvision:{name}", **options)
    assert_same_detections(victim, model, image, shift=0)
    assert (victim.classes[1], victim.classes[90]) == ("person", "toothbrush")
    assert any(isinstance(module, FrozenBatchNorm2d) for module in victim.modules())


@pytest.mark.usefixtures("_quick_init")
@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("ssdlite320_mobilenet_v3_large", {}, r"published weights from https.*no route.*--checkpoint"),
        ("resnet50", {}, "no detector 'resnet50'.*fcos_resnet50_fpn"),
        ("fasterrcnn_resnet50_fpn", {"score_thresh": 0.1}, "no option score_thresh.*box_score_thresh"),
        ("ssd300_vgg16", {"min_size": 512}, "no option min_size"),
        ("fcos_resnet50_fpn", {"weights": "COCO_V9"}, "no weights 'COCO_V9'.*COCO_V1"),
        ("fcos_resnet50_fpn", {"weights": "COCO_V1", "checkpoint": "a.pth"}, "not both"),
        ("fcos_resnet50_fpn", {"frozen_norm_eps": 0.0}, "describes a checkpoint"),
    ],
)
def test_a_mistake_in_a_spec_is_one_message(name, options, words):
    with pytest.raises(InputError, match=words):
        load_victim(f"torchvision:{name}", **options)


@pytest.mark.usefixtures("_quick_init")
def test_a_checkpoint_that_does_not_fit_is_one_message(tmp_path):
    name, path = "ssdlite320_mobilenet_v3_large", tmp_path / "model.pth"
    torch.save(torchvision.models.get_model(name, **FROM_SCRATCH).state_dict(), path)
    with pytest.raises(InputError, match="has 3 labels and no names"):
        load_victim(f"torchvision:{name}", checkpoint=path)
    with pytest.raises(InputError, match=r"1 classes were named.*has 3 labels"):
        load_victim(f"torchvision:{name}", checkpoint=path, classes=["cup"])
    with pytest.raises(InputError, match="does not fit"):
        load_victim("torchvision:fasterrcnn_mobilenet_v3_large_fpn", checkpoint=path, classes=CLASSES)


@pytest.mark.parametrize("make", FAMILIES)
def test_naming_the_background_keeps_torchvisions_label_numbers(make, image):
    model = make(3)
    named, unnamed = (load_victim(model, classes=[*first, *CLASSES]) for first in (["__background__"], []))
    assert_same_detections(named, model, image, shift=0)
    assert [finding for finding in check_victim(named, image) if finding.problem] == []
    with_it, without = named.candidates([image])[0], unnamed.candidates([image])[0]
    torch.testing.assert_close(with_it.scores[:, 1:], without.scores)


@pytest.mark.parametrize("make", FAMILIES)
@pytest.mark.parametrize(("classes", "label"), [(CLASSES, 1), (["background", *CLASSES], 2)])
def test_the_losses_are_the_models_own(make, classes, label, image):
    model = make(3)
    model.transform.eval()  # or it takes a random number to choose a size
    torch.manual_seed(1)
    theirs = model([image], [{"boxes": BOX, "labels": torch.tensor([2])}])
    # The second box has no area, which torchvision refuses.
    target = {"boxes": torch.cat([BOX, BOX * 0]), "labels": torch.tensor([label, label])}
    victim = load_victim(model, classes=classes)
    torch.manual_seed(1)
    ours = victim.loss([image], [target])
    torch.testing.assert_close(ours.total, sum(theirs.values()))
    torch.testing.assert_close(ours.boxes, sum(value for name, value in theirs.items() if "box_reg" in name))
    torch.testing.assert_close(ours.other, theirs.get("bbox_ctrness", torch.tensor(0.0)))


def test_a_sigmoid_head_may_use_label_0(image):
    model = zoo.make_fcos(2)
    assert_same_detections(load_victim(model, classes=CLASSES), model, image, shift=0)


@pytest.mark.parametrize("classes", [["cup", "spoon", "fork"], ["background", "cup"], ["cup"], None])
def test_classes_that_would_shift_the_labels_are_refused(classes):
    with pytest.raises(InputError, match=r"has 3 labels|no class names"):
        load_victim(zoo.make_faster_rcnn(3), classes=classes)


def test_other_torchvision_models_are_refused():
    with pytest.raises(InputError, match="not one of torchvision's detectors"):
        load_victim(FrozenBatchNorm2d(3))


def test_a_deployment_threshold_is_lowered_for_scoring_only(image):
    model = zoo.make_faster_rcnn(3)
    validated = copy.deepcopy(model)
    model.roi_heads.score_thresh = 0.9
    with pytest.warns(UserWarning, match="validation threshold 0.05"):
        victim = load_victim(model, classes=CLASSES)
    assert_same_detections(victim, validated, image, shift=1)
    assert (model.roi_heads.score_thresh, victim.min_score) == (0.9, 0.05)
    assert len(load_victim(model, classes=CLASSES, score_thresh=0.9).detect([image])[0]) == 0


def test_native_size_and_autocast_leave_no_trace_in_the_model(image):
    model = zoo.make_faster_rcnn(3)
    untouched = copy.deepcopy(model)
    victim = load_victim(model, classes=CLASSES, resize="none")
    # From so small an image the RoI pooler guesses the wrong scales, which it would keep.
    victim.detect([image[:, :40, :40]])
    with torch.autocast("cpu", torch.bfloat16):
        victim.loss([image], [{"boxes": BOX, "labels": torch.tensor([0])}])
    assert model.rpn.anchor_generator.cell_anchors[0].dtype == torch.float32
    assert_same_detections(load_victim(model, classes=CLASSES), untouched, image, shift=1)


def test_a_models_own_proposals_give_its_own_candidates(image):
    victim = load_victim(zoo.make_faster_rcnn(3), classes=CLASSES)
    (free,), (given,) = victim.candidates([image]), victim.candidates_for([image], victim.proposals([image]))
    torch.testing.assert_close(given.logits, free.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(given.boxes, free.boxes, atol=1e-3, rtol=0)


def test_no_proposals_give_no_candidates(image):
    model = zoo.make_faster_rcnn(3)
    model.rpn.score_thresh = 1.0
    (found,) = load_victim(model, classes=CLASSES).candidates([image])
    assert (found.boxes.shape, found.scores.shape) == ((0, 2, 4), (0, 2))


def test_mask_rcnn_trains_from_boxes_alone(image):
    model = zoo.make_faster_rcnn(3, kind=lambda *a, **k: detection.MaskRCNN(*a, mask_predictor=nn.Identity(), **k))
    losses = load_victim(model, classes=CLASSES).loss([image], [{"boxes": BOX, "labels": torch.tensor([0])}])
    assert losses.classes > 0


@pytest.mark.parametrize("make", FAMILIES)
def test_the_trunk_can_be_run_quickly(make, image):
    victim = load_victim(make(3), classes=CLASSES)
    exact = victim.candidates([image])[0]
    with QuickPasses(victim, image).active():
        quick = victim.candidates([image])[0]
    assert quick.boxes.dtype == torch.float32
    torch.testing.assert_close(quick.best_scores.mean(), exact.best_scores.mean(), rtol=0.02, atol=0)
