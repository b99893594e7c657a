"""What the contract suite leaves out: files, letterboxing, the validator's settings and the losses."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from lgp_robust.errors import InputError
from lgp_robust.structures import to_bytes
from lgp_robust.victims import load_victim
from lgp_robust.victims.quick import QuickPasses
from tests.victims.test_checkpoint import Calls
from tests.zoo import ultralytics as zoo

ultralytics = pytest.importorskip("ultralytics")

CLASSES = ("cup", "spoon", "saucer")


@pytest.fixture(scope="module")
def image():
    return to_tensor(skimage.data.coffee()[::4, ::4])


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    made = {}

    def copy_of(architecture):
        if architecture not in made:
            torch.manual_seed(0)
            made[architecture] = zoo.make(architecture, tmp_path_factory.mktemp("yolo"), CLASSES)
        return copy.deepcopy(made[architecture])

    return copy_of


def assert_same(first, second):
    assert len(first) > 0
    assert torch.equal(first.labels, second.labels)
    torch.testing.assert_close(first.scores, second.scores, atol=1e-5, rtol=0)
    torch.testing.assert_close(first.boxes, second.boxes, atol=1e-2, rtol=0)


def validator_of(yolo, image, folder):
    """Their validator, set up, and its batch of this one image."""
    from ultralytics.models import yolo as tasks

    for name in ("images", "labels"):
        (folder / name).mkdir()
    Image.fromarray(to_bytes(image).permute(1, 2, 0).numpy()).save(folder / "images" / "a.png")
    (folder / "labels" / "a.txt").write_text(
        "1 0.2 0.3 0.6 0.1 0.7 0.4 0.3 0.6" if yolo.task == "obb" else "1 0.4 0.5 0.3 0.6"
    )
    kind = tasks.obb.OBBValidator if yolo.task == "obb" else tasks.detect.DetectionValidator
    validator = kind(save_dir=folder, args={"imgsz": zoo.SIZE, "rect": True, "mode": "val", "task": yolo.task})
    validator.data, validator.stride = {"names": yolo.names, "channels": 3}, 32
    validator.nc, validator.end2end, validator.device = len(CLASSES), False, torch.device("cpu")
    dataset = validator.build_dataset(str(folder / "images"), batch=1)
    return validator, validator.preprocess(dataset.collate_fn([dataset[0]]))


@pytest.mark.parametrize("size", [(107, 151), (500, 333), (192, 192), (160, 192), (7, 900), (384, 250)])
def test_the_letterbox_has_the_predictors_pixels(size):
    from ultralytics.data.augment import LetterBox

    from lgp_robust.victims.letterbox import Letterbox

    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    for limit in [(192, 192), (96, 224)]:
        ours = Letterbox.for_predict(size, limit, 32).apply(to_tensor(pixels)[None].requires_grad_())
        assert torch.equal(ours[0], to_tensor(LetterBox(limit, auto=True)(image=pixels)))


@pytest.mark.parametrize(("architecture", "upright"), [("yolov8n", False), ("yolov8n", True), ("yolo11n-obb", False)])
def test_with_its_letterbox_the_detections_are_the_validators(make, architecture, upright, image, tmp_path):
    from ultralytics.utils.ops import scale_boxes

    yolo, image = make(architecture), image[:, :97].mT if upright else image[:, :97]
    for tower in yolo.model.model[-1].cv3:
        tower[-1].bias.data += 2  # so that many scores lie on either side of both tasks' thresholds
    (ours,) = load_victim(yolo, letterbox="val").detect([image])
    validator, batch = validator_of(yolo, image, tmp_path)
    with torch.no_grad():
        (theirs,) = validator.postprocess(yolo.model.eval()(batch["img"]))
    boxes = scale_boxes(None, theirs["bboxes"], image.shape[1:], batch["ratio_pad"][0], xywh=yolo.task == "obb")
    assert_same(ours, type(ours)(boxes, theirs["conf"], theirs["cls"].long()))


@pytest.mark.parametrize("architecture", ["yolov8n", "yolo11n-obb"])
def test_the_losses_are_the_models_own(make, architecture, image, tmp_path):
    from ultralytics.cfg import get_cfg

    yolo, image = make(architecture), image[:, :96, :144]
    victim = load_victim(yolo, letterbox="val").eval()
    _, batch = validator_of(yolo, image, tmp_path)
    if yolo.task == "obb":
        # Read back from their batch, as the corners above are no rectangle. The same box, a quarter turn on.
        x, y, width, height, angle = batch["bboxes"][0] * torch.tensor([224, 160, 224, 160, 1])
        boxes = torch.tensor([[(x - 16) * 0.75, (y - 16) * 0.75, height * 0.75, width * 0.75, angle + np.pi / 2]])
    else:
        boxes = torch.tensor([[0.25 * 144, 0.2 * 96, 0.55 * 144, 0.8 * 96]])
    ours = victim.loss([image, image], [{"boxes": boxes, "labels": torch.tensor([1])}] * 2)
    assert not hasattr(yolo.model, "criterion")
    yolo.model.args = get_cfg()
    theirs, _ = yolo.model.loss(batch)
    torch.testing.assert_close(ours.classes, theirs[1], rtol=1e-3, atol=0)
    torch.testing.assert_close(ours.total, theirs.sum(), rtol=1e-3, atol=0)


@pytest.mark.parametrize(("nms", "used", "spare"), [(False, "one2one_cv3", "cv3"), (None, "cv3", "one2one_cv3")])
def test_the_loss_reaches_the_pixels_through_the_head_in_use(make, nms, used, spare, image):
    yolo, pixels = make("yolo26n"), image.clone().requires_grad_()
    target = {"boxes": torch.tensor([[20.0, 10, 90, 80]]), "labels": torch.tensor([1])}
    losses = load_victim(yolo, nms=nms).eval().loss([pixels], [target])
    used, spare = (getattr(yolo.model.model[-1], name)[0][-1].bias for name in (used, spare))

    def reached(loss):
        gradients = torch.autograd.grad(loss, [pixels, used, spare], retain_graph=True, allow_unused=True)
        return [gradient is not None and bool(gradient.any()) for gradient in gradients]

    assert reached(losses.classes) == [True, True, False]
    assert reached(losses.other) == [False, False, True]


def test_an_image_without_objects_has_a_class_loss_only(make, image):
    for architecture in ("yolov8n", "yolo11n-obb"):
        empty = {"boxes": torch.tensor([]), "labels": torch.tensor([])}
        losses = load_victim(make(architecture)).loss([image], [empty])
        assert (losses.classes > 0, losses.boxes.item()) == (True, 0)


@pytest.mark.parametrize("architecture", ["yolo26n", "yolov10n"])
def test_a_model_with_two_heads_uses_the_one_that_yolo_would(make, architecture, image, tmp_path):
    yolo = make(architecture)
    Image.fromarray(to_bytes(image).permute(1, 2, 0).numpy()).save(tmp_path / "a.png")
    for options in ({}, {"nms": False}):
        options |= {"conf": 0.001, "max_det": 20}
        (ours,) = load_victim(yolo, **options).detect([image])
        assert_same(ours, zoo.reference(yolo, "model", options, tmp_path / "a.png"))


def test_feeding_nms_in_stages_changes_nothing(make, image, monkeypatch):
    victim = load_victim(make("yolo11n-obb"), conf=0.001, iou=0.1)
    (at_once,) = victim.detect([image])
    monkeypatch.setattr("lgp_robust.victims.ultralytics._NMS_INPUTS", (5, 20, 30000))
    assert_same(victim.detect([image])[0], at_once)


def test_anchors_cached_in_inference_mode_are_neither_used_nor_replaced(make, image):
    yolo, pixels = make("yolov8n"), image.clone().requires_grad_()
    with torch.inference_mode():
        yolo.model.eval()(torch.zeros(1, 3, 128, 192))
    before = dict(vars(yolo.model.model[-1]))
    load_victim(yolo).candidates([pixels])[0].boxes.sum().backward()
    assert pixels.grad.any()
    assert all(value is before[name] for name, value in vars(yolo.model.model[-1]).items())


@pytest.mark.parametrize("architecture", ["yolov8n", "yolo26n-obb"])
def test_the_trunk_can_be_run_quickly(make, architecture, image):
    victim = load_victim(make(architecture))
    exact = victim.candidates([image])[0]
    with QuickPasses(victim, image).active():
        quick = victim.candidates([image])[0]
    assert quick.boxes.dtype == torch.float32
    assert (quick.logits - exact.logits).abs().mean() < 0.1


@pytest.mark.parametrize(("architecture", "fused"), [("yolov8n", False), ("yolo26n-obb", False), ("yolo26n", True)])
def test_their_files_load_without_trust(make, architecture, fused, image, tmp_path):
    yolo, path = make(architecture), tmp_path / "best.pt"
    if fused:
        yolo.model.eval().fuse(verbose=False)
    yolo.ckpt = {
        "train_args": {"imgsz": 96, "project": tmp_path},
        "train_metrics": {"fitness": np.float64(0.5)},
    }
    yolo.model.requires_grad_(False)
    yolo.save(path)
    victim = load_victim(f"ultralytics:{path}", conf=0.001)
    assert victim.classes == CLASSES
    assert next(victim.parameters()).requires_grad
    theirs = load_victim(ultralytics.YOLO(path).model, imgsz=96, conf=0.001)
    assert_same(victim.detect([image])[0], theirs.detect([image])[0])


def test_averaged_weights_come_first_and_a_checkpoint_replaces_them(make, image, tmp_path):
    raw, averaged = make("yolov8n").model, make("yolov8n").model
    averaged.model[-1].cv3[0][-1].bias.data += 3
    torch.save({"model": raw, "ema": averaged, "train_args": {"imgsz": 96}}, tmp_path / "last.pt")
    torch.save(raw.state_dict(), tmp_path / "raw.pth")
    for checkpoint, expected in ((None, averaged), (tmp_path / "raw.pth", raw)):
        victim = load_victim(f"ultralytics:{tmp_path}/last.pt", checkpoint=checkpoint)
        assert_same(victim.detect([image])[0], load_victim(expected, imgsz=96).detect([image])[0])


@pytest.mark.parametrize("kind", ["function", "constructor", "attribute"])
def test_a_file_that_would_run_code_is_refused(make, kind, tmp_path):
    model, mark = make("yolov8n").model, tmp_path / "mark"
    extra = {
        "function": Calls(os.makedirs, str(mark)),
        "constructor": Calls(type(model), model.yaml),
        "attribute": Calls(getattr, model, "__class__"),
    }[kind]
    torch.save({"model": model, "extra": extra}, tmp_path / "odd.pt")
    with pytest.raises(InputError, match="--trust-checkpoint"):
        load_victim(f"ultralytics:{tmp_path}/odd.pt")
    assert not mark.exists()
    assert load_victim(f"ultralytics:{tmp_path}/odd.pt", trust_checkpoint=True).classes == CLASSES


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"confidence": 0.1}, "no option confidence; it has imgsz, conf"),
        ({"conf": 25}, "conf must be in 0..1"),
        ({"imgsz": "big"}, "imgsz must be"),
        ({"max_det": 0}, "max_det must be"),
        ({"letterbox": "square"}, "letterbox must be"),
        ({"nms": False}, "a head that this model lacks"),
        ({"classes": ["cup"]}, "1 classes were named, but the model has 3"),
        ({"resize": "none", "imgsz": 64}, "imgsz has no effect"),
    ],
)
def test_a_wrong_option_is_one_message(make, options, words):
    with pytest.raises(InputError, match=words):
        load_victim(make("yolov8n"), **options)


def test_other_files_and_tasks_are_refused(make, tmp_path):
    torch.save(make("yolov8n").model.state_dict(), tmp_path / "bare.pt")
    with pytest.raises(InputError, match="holds no model"):
        load_victim(f"ultralytics:{tmp_path}/bare.pt")
    with pytest.raises(InputError, match="never downloaded"):
        load_victim(f"ultralytics:{tmp_path}/yolo11n.pt")
    with pytest.raises(InputError, match="not a Pose head"):
        load_victim(ultralytics.nn.tasks.PoseModel("yolov8n-pose.yaml", verbose=False))


def test_importing_the_adapter_keeps_ultralytics_offline():
    script = """
import socket, torch
lookups = []
socket.getaddrinfo = lambda *args: lookups.append(args)
import lgp_robust.victims.ultralytics
from ultralytics import utils
assert not (lookups or utils.ONLINE or utils.AUTOINSTALL)
"""
    environment = {k: v for k, v in os.environ.items() if k not in ("YOLO_OFFLINE", "YOLO_AUTOINSTALL")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
