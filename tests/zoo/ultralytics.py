"""Ultralytics' own architectures at half the width of their smallest. Empty where it is not installed."""

import atexit
import importlib.util
import os
import shutil
import tempfile
from functools import partial
from unittest import mock

import skimage.data
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms.functional import to_tensor

from lgp_robust.boxes import box_type_of
from lgp_robust.structures import Detections
from lgp_robust.victims import load_victim
from tests.zoo import Case

SIZE = 192

# Ultralytics reads these on import: keep it off the network and out of the user's settings.
_settings = tempfile.mkdtemp(prefix="yolo-settings-")
atexit.register(shutil.rmtree, _settings, ignore_errors=True)
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=_settings)


def make(architecture, folder, classes):
    """An untrained ``YOLO`` object whose outputs depend on the image."""
    from ultralytics import YOLO
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import YAML

    config = yaml_model_load(f"{architecture}.yaml")
    YAML.save(folder / "narrow.yaml", config | {"nc": len(classes), "scales": {"n": [0.25, 0.125, 1024]}})
    yolo = YOLO(folder / "narrow.yaml", task="obb" if "obb" in architecture else "detect")
    yolo.model.names = dict(enumerate(classes))
    yolo.overrides["imgsz"] = SIZE

    # With the initial statistics each layer shrinks its input, until only the head's biases are left. A gain
    # below 1 keeps the calibrated network smooth, as a trained one is.
    norms = [module for module in yolo.model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        nn.init.constant_(norm.weight, 0.5)
    photos = [to_tensor(photo())[None] for photo in (skimage.data.coffee, skimage.data.astronaut, skimage.data.cat)]
    with torch.no_grad():
        yolo.model(torch.cat([F.adaptive_avg_pool2d(photo, SIZE) for photo in photos]))
    for norm in norms:
        norm.momentum = 0.1
    return yolo


def reference(yolo, resize, options, path):
    """Their predictor, with the one setting of their validator that it has no argument for."""
    import cv2
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils import nms

    pixels = cv2.imread(str(path))
    (height, width), size = pixels.shape[:2], SIZE
    if resize == "none":
        size = [-(-height // 32) * 32, -(-width // 32) * 32]
        pixels = LetterBox(size, scaleup=False)(image=pixels)
    yolo.predictor = None  # it holds a copy of the weights
    with (
        mock.patch.object(nms, "non_max_suppression", partial(nms.non_max_suppression, multi_label=True)),
        # Fusing and channels-last move scores by up to 1e-4, which reorders an untrained head's near ties.
        mock.patch.object(type(yolo.model), "fuse", lambda model, **_: model),
    ):
        (result,) = yolo.predict(pixels, imgsz=size, device="cpu", channels_last=False, verbose=False, **options)
    found = result.obb if yolo.task == "obb" else result.boxes
    boxes = found.xywhr if yolo.task == "obb" else found.xyxy
    boxes = box_type_of(boxes).translate(boxes, -((pixels.shape[1] - width) // 2), -((pixels.shape[0] - height) // 2))
    if yolo.task != "obb":
        boxes = boxes.clamp(min=0).minimum(torch.tensor([width, height] * 2))
    return Detections(boxes, found.conf, found.cls.long())


def build(architecture, folder, classes, resize, **options):
    yolo = make(architecture, folder, classes)
    options = {"conf": 0.001, "max_det": 100} | options
    return Case(load_victim(yolo, resize=resize, **options), partial(reference, yolo, resize, options))


MODELS = {
    "ultralytics-yolov8": partial(build, "yolov8n"),
    "ultralytics-yolo11-obb": partial(build, "yolo11n-obb"),
    "ultralytics-yolo26-nms-free": partial(build, "yolo26n", nms=False),
    "ultralytics-yolo26-obb-nms-free": partial(build, "yolo26n-obb", nms=False),
}
if importlib.util.find_spec("ultralytics") is None:
    MODELS = {}
