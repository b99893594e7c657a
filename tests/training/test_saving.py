"""Every framework trains in mixed precision, and its saved weights load without this package."""

import subprocess
import sys

import pytest
import skimage.data
import torch
from torchvision.transforms.functional import to_tensor

import lgp_robust
from lgp_robust.boxes import HORIZONTAL
from lgp_robust.structures import Objects
from lgp_robust.training.optimisation import Optimisation
from lgp_robust.victims.quick import autocast_in_trunk
from tests import zoo

MODELS = zoo.models()
CLASSES = ("cup", "spoon", "saucer")
BARE = """
import sys, torch
sys.modules["lgp_robust"] = None
for name, path, folder in zip(*[iter(sys.argv[1:])] * 3):
    if name.startswith("hf"):
        from transformers import pipeline
        model = pipeline("object-detection", path).model
        classes = tuple(model.config.id2label.values())
    elif name.startswith("mm"):
        from mmdet.apis import init_detector
        model = init_detector(f"{folder}/config.py", path, palette="random", device="cpu")
        classes = model.dataset_meta["classes"]
    elif name.startswith("ultralytics"):
        from ultralytics import YOLO
        model = YOLO(path).model
        classes = tuple(model.names.values())
    else:
        model, classes = None, ("cup", "spoon", "saucer")
    assert classes == ("cup", "spoon", "saucer"), classes
    torch.save(torch.load(path) if model is None else model.state_dict(), f"{folder}/reloaded.pt")
"""


def train(victim):
    """One step, as the module takes it."""
    image = to_tensor(skimage.data.coffee()[::3, ::3].copy())
    boxes = victim.box_type.from_points(HORIZONTAL.corners(torch.tensor([[55.0, 8, 140, 100], [110, 25, 145, 110]])))
    settings = Optimisation(steps=1, learning_rate=1e-3, unfreeze_backbone=True)
    settings.prepare(victim)
    with torch.autocast("cpu", torch.bfloat16), autocast_in_trunk(victim, image.device):
        loss = victim.loss([image], [Objects.of(boxes, torch.arange(2))]).total
    loss.backward()
    stepping = settings.optimizer(victim)
    stepping["optimizer"].step()
    victim.eval().zero_grad()


@pytest.mark.parametrize("name", MODELS)
def test_every_architecture_trains_its_backbone_in_mixed_precision(name, tmp_path):
    victim = MODELS[name](tmp_path, CLASSES, "model").victim
    first = next(p for part in victim.backbone_parts() for p in part.parameters())
    before = first.detach().clone()
    train(victim)
    assert not torch.equal(first, before)
    assert all(parameter.isfinite().all() for parameter in victim.parameters())


@pytest.mark.skipif("ultralytics-yolov8" not in MODELS, reason="needs Ultralytics")
def test_a_yolo_that_was_frozen_for_inference_learns_in_its_head_too(tmp_path):
    victim = MODELS["ultralytics-yolov8"](tmp_path, CLASSES, "model").victim.requires_grad_(False)
    train(victim)
    assert [
        name
        for name, each in victim.model.model[-1].named_parameters()
        if not each.requires_grad and ".bn." not in name
    ] == ["dfl.conv.weight"]
    again = lgp_robust.load_victim(f"ultralytics:{victim.save_weights(tmp_path)}")
    torch.testing.assert_close(again.state_dict(), victim.state_dict(), rtol=0, atol=0)


def test_saved_weights_load_in_the_bare_frameworks(tmp_path):
    names = ["hf-detr", "torchvision-fcos", "mmdet-atss", "mmrotate-oriented-rcnn", "ultralytics-yolo11-obb"]
    words, victims = [], {}
    for name in filter(MODELS.__contains__, names):
        (folder := tmp_path / name).mkdir()
        victims[name] = MODELS[name](folder, CLASSES, "model").victim
        train(victims[name])
        words += [name, victims[name].save_weights(folder / "out"), folder]
    subprocess.run([sys.executable, "-c", BARE, *words], check=True)
    for name, victim in victims.items():
        torch.testing.assert_close(
            torch.load(tmp_path / name / "reloaded.pt"), victim.model.state_dict(), rtol=0, atol=0
        )


def test_detr_trains_on_coco_saves_and_reloads(assets, tmp_path):
    options = {"steps": 2, "rounds": 1, "batch_size": 1, "crop": 224, "val_limit": 1, "val_steps": 1, "limit": 4}
    data = assets / "data/coco_train/annotations.json"
    victim = lgp_robust.load_victim("hf:facebook/detr-resnet-50", resize="none")
    first = victim.model.class_labels_classifier.weight.detach().clone()
    done = lgp_robust.finetune(victim, data, tmp_path, test_attack="noise", learning_rate=1e-5, **options)
    again = lgp_robust.load_victim(f"hf:{done.path}", resize="none")
    assert not torch.equal(again.model.class_labels_classifier.weight, first)
    tested = lgp_robust.read_dataset(data).named(done.after.per_image)
    assert lgp_robust.evaluate(again, tested, "none").clean == done.after.clean
    assert done.after.clean.map50 > 0.3
