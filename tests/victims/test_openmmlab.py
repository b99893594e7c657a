"""What the contract suite cannot see: whole gradients, patches undone, and real weights."""

import copy
import sys
from unittest import mock

import pytest
import skimage.data
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

pytest.importorskip("mmrotate")
from mmdet.apis import inference_detector, init_detector
from mmengine import Config, DefaultScope

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import load_victim
from lgp_robust.victims.check import check_victim
from lgp_robust.victims.openmmlab import catalogue
from tests.zoo.openmmlab import CONFIGS, MODELS
from tests.zoo.openmmlab_support.cases import own_inference, write

CLASSES = ("cup", "spoon", "saucer")


@pytest.fixture
def image():
    return to_tensor(Image.fromarray(skimage.data.coffee()).resize((151, 107)))


@pytest.fixture
def build(tmp_path):
    return lambda name, resize="none": MODELS[name](tmp_path, CLASSES, resize).victim


def objects_for(victim, count=1):
    boxes = victim.box_type.from_points(HORIZONTAL.corners(torch.tensor([[40.0, 8, 105, 75]])))
    return Objects.of(boxes, torch.tensor([1]))[:count]


@pytest.mark.parametrize(
    "name",
    [
        "mmdet-reppoints",
        "mmdet-vfnet",
        "mmdet-dino",
        "mmdet-sparse-rcnn",
        "mmdet-cascade-rcnn",
        "mmrotate-s2anet",
        "mmrotate-roi-transformer",
    ],
)
def test_heads_that_detach_their_own_boxes_give_the_whole_gradient(build, name, image, monkeypatch):
    """In float64 and without rounding to 8 bits, the slope of boxes and scores can be measured exactly."""
    victim = build(name)
    proposals = victim.proposals([image]) if hasattr(victim, "proposals") else None
    victim.double()
    meta = victim.pipeline(image[None])[1]
    victim.pipeline = lambda images: (images.flip(1) * 255, meta)

    def outputs(pixels):
        stack = pixels[None]
        (found,) = victim(stack) if proposals is None else victim.refine(stack, [proposals[0].double()])
        return torch.stack([found.logits.sum(), victim.box_type.centres(found.boxes).sum()])

    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    image, step = image.double(), 1e-9 * torch.randn_like(image).double()
    torch.set_default_dtype(torch.float64)
    try:
        predicted = (torch.autograd.functional.jacobian(outputs, image) * step).flatten(1).sum(1)
        measured = (outputs(image + step) - outputs(image - step)).detach() / 2
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(predicted, measured, rtol=1e-3, atol=0)


@pytest.mark.parametrize("name", ["mmdet-sabl", "mmrotate-oriented-rcnn", "mmrotate-roi-transformer"])
def test_skipping_unused_proposals_leaves_the_gradient_as_it_is(build, name, image):
    victim, images = build(name, "model"), torch.stack([image, image.flip(2)]).requires_grad_()
    rows = torch.tensor([1, 4, 11])

    def gradient(found):
        total = found[0][rows].log_odds.sum() + found[1][rows + 1].boxes[..., :2].sum()
        return torch.autograd.grad(total, images)[0]

    skipping = gradient(victim.candidates(images))
    whole = gradient(victim.candidates_for(images, victim.proposals(images)))
    assert ((skipping - whole).flatten(1).norm(dim=1) < 0.01 * whole.flatten(1).norm(dim=1)).all()


@pytest.mark.parametrize("name", ["mmdet-cascade-rcnn", "mmrotate-gliding-vertex"])
def test_no_proposals_give_no_candidates(build, name, image):
    victim = build(name)
    (found,) = victim.candidates_for([image], [torch.zeros(0, victim.box_type.dims)])
    assert (len(found), found.class_count, found.box_type) == (0, 3, victim.box_type)


@pytest.mark.parametrize("name", ["mmdet-fcos", "mmdet-sparse-rcnn", "mmdet-dino", "mmrotate-rtmdet"])
def test_losses_use_no_collectives(build, name, image):
    victim = build(name)
    with mock.patch.multiple(torch.distributed, is_initialized=lambda: True, all_reduce=None):
        assert victim.loss([image], [objects_for(victim)]).total.isfinite()


@pytest.mark.parametrize("name", ["mmdet-gfl", "mmdet-detr", "mmrotate-gliding-vertex", "mmrotate-fcos"])
def test_an_image_without_objects_has_a_class_loss_with_a_gradient(build, name, image):
    victim = build(name)
    losses = victim.loss([image.requires_grad_()], [objects_for(victim, 0)])
    assert losses.boxes == 0
    assert torch.autograd.grad(losses.classes, image)[0].any()


def test_labels_of_the_other_box_type_are_refused(build, image):
    with pytest.raises(InputError, match="needs rotated boxes"):
        build("mmrotate-fcos").loss([image], [Objects.of(torch.tensor([[1.0, 1, 9, 9]]), torch.tensor([0]))])


@pytest.mark.parametrize("name", ["mmdet-tood", "mmrotate-redet"])
def test_patches_are_undone_after_an_error(build, name, image):
    victim = build(name)

    def everything():
        sources = [sys.modules[type(module).__module__] for module in victim.modules()]
        return [{key: id(value) for key, value in vars(each).items()} for each in [*victim.modules(), *sources]]

    victim.model.neck.register_forward_hook(lambda *_: 1 / 0)
    before = everything()
    for call in (victim.detect, victim.candidates, lambda images: victim.loss(images, [objects_for(victim)])):
        with pytest.raises(ZeroDivisionError):
            call([image])
    assert everything() == before


def test_redet_follows_its_weights_in_either_mode(build, image):
    victim = build("mmrotate-redet")
    before = victim.detect([image])[0].scores
    with torch.no_grad():
        victim.model.backbone.conv1.weights.mul_(1.5)
    after = victim.detect([image])[0].scores
    assert not torch.equal(after, before)
    assert torch.equal(victim.train().detect([image])[0].scores, after)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("mmdet-detectors", {"Conv2d", "Linear"}),
        ("mmrotate-redet", {"Conv2d", "Linear"}),
        ("mmdet-dino", {"ResNet", "ChannelMapper"}),
    ],
)
def test_the_trunk_leaves_out_mmcv_and_e2cnn_operators(build, name, parts):
    assert {type(module).__name__ for module in build(name).trunk()} == parts


def test_an_image_larger_than_a_fixed_padding_runs_at_native_size(build):
    (found,) = build("mmdet-rtmdet").candidates([torch.rand(3, 70, 201)])
    assert len(found) == sum((160 // stride) * (224 // stride) for stride in (8, 16, 32))


@pytest.mark.parametrize(
    "name",
    [
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco",
        "retinanet/retinanet_r50_fpn_1x_coco",
        "deformable_detr/deformable-detr-refine_r50_16xb2-50e_coco",
        "dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco",
    ],
)
def test_relatives_need_no_code_of_their_own(name, image, tmp_path):
    config, checkpoint = write("mmdet", name, tmp_path, CLASSES)
    victim = load_victim(f"mmdet:{config.filename}", checkpoint=checkpoint)
    assert [finding for finding in check_victim(victim, image) if finding.problem] == []
    assert victim.loss([image], [objects_for(victim)]).classes > 0


def test_ssd_has_candidates_gradients_and_losses(image):
    config = Config.fromfile(catalogue.find("ssdlite_mobilenetv2-scratch_8xb24-600e_coco").config)
    config.model.bbox_head.num_classes = len(CLASSES)
    model = init_detector(config, palette="random", device="cpu")
    # Statistics of a real image keep an untrained network's activations alive.
    with torch.no_grad():
        for _ in range(30):
            model.train()(torch.stack([image, 1 - image]) * 4 - 2)
    victim = load_victim(model.eval(), classes=CLASSES, resize="none")
    assert [finding for finding in check_victim(victim, image)[:5] if finding.problem] == []
    assert victim.loss([image], [objects_for(victim)]).classes > 0
    assert not hasattr(model.bbox_head, "loss_cls")


def test_a_head_that_thresholds_before_its_quality_factor_reports_nothing_under_its_least_score(image, tmp_path):
    config, checkpoint = write("mmdet", "ddod/ddod_r50_fpn_1x_coco", tmp_path, CLASSES)
    overrides = {"model.test_cfg.score_thr": 0.1, "model.test_cfg.max_per_img": 1000}
    victim = load_victim(f"mmdet:{config.filename}", checkpoint=checkpoint, resize="none", overrides=overrides)
    (found,) = victim.detect([image.repeat(1, 4, 3)])
    assert victim.min_score <= found.scores.min() < 0.1


def test_the_pipelines_own_interpolation_and_shape_are_followed(image, tmp_path):
    config, checkpoint = write("mmrotate", CONFIGS["mmrotate-retinanet"], tmp_path, CLASSES)
    steps = copy.deepcopy(config.test_dataloader.dataset.pipeline)
    steps[0].update(to_float32=True)
    steps[1].update(scale=(128, 160), keep_ratio=False, interpolation="bicubic")
    overrides = {"test_dataloader.dataset.pipeline": steps}
    victim = load_victim(f"mmrotate:{config.filename}", checkpoint=checkpoint, overrides=overrides)
    assert [finding for finding in check_victim(victim, image) if finding.problem] == []
    config.merge_from_dict(overrides)
    Image.fromarray(skimage.data.coffee()).resize((151, 107)).save(tmp_path / "photo.png")
    theirs = own_inference(victim.model, config, tmp_path / "photo.png")
    torch.testing.assert_close(victim.detect([image])[0].boxes, theirs.boxes)


def test_gliding_vertex_for_rectangles_detects_as_its_config_for_quadrilaterals(image, tmp_path):
    name = CONFIGS["mmrotate-gliding-vertex"]
    found = []
    for each in (name, name.replace("qbox", "rbox")):
        torch.manual_seed(0)
        folder = tmp_path / str(len(found))
        folder.mkdir()
        config, checkpoint = write("mmrotate", each, folder, CLASSES)
        found += load_victim(f"mmrotate:{config.filename}", checkpoint=checkpoint).detect([image])
    torch.testing.assert_close(found[1].boxes, found[0].boxes)


def test_a_trained_oriented_rcnn_detects_as_mmrotate_does(assets):
    config, checkpoint = (assets / "models" / f"oriented_rcnn_r18_dota.{suffix}" for suffix in ("py", "pth"))
    victim = load_victim(f"mmrotate:{config}", checkpoint=checkpoint)
    assert not victim.resizes
    with DefaultScope.overwrite_default_scope("mmrotate"):
        model = init_detector(str(config), str(checkpoint), palette="random", device="cpu")
        for path in sorted((assets / "data/dota/val/images").iterdir())[3:6]:
            image = to_tensor(Image.open(path).convert("RGB"))
            (ours,), theirs = victim.detect([image]), inference_detector(model, str(path)).pred_instances
            assert len(theirs) > 0
            assert ours.labels.tolist() == theirs.labels.tolist()
            torch.testing.assert_close(ours.scores, theirs.scores, atol=1e-5, rtol=0)
            torch.testing.assert_close(ours.boxes, theirs.bboxes, atol=1e-2, rtol=0)
    assert [finding for finding in check_victim(victim, image[:, :512, :512]) if finding.problem] == []
