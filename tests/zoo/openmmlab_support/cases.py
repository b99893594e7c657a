"""A shrunken config and an untrained checkpoint on disk, loaded as a user's would be."""

import copy
import math
from unittest import mock

import mmcv.ops
import skimage.data
import torch
from mmcv.transforms import Compose
from mmdet.apis import inference_detector
from mmdet.structures.bbox import get_box_tensor, get_box_type
from mmengine import DefaultScope
from mmengine.registry import MODELS
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lgp_robust.structures import Detections
from lgp_robust.victims import load_victim
from tests.zoo import Case
from tests.zoo.openmmlab_support.shrink import WIDTH, shrunken

_RARE_OBJECT_BIAS = -math.log(99)


def case(package, name, folder, classes, resize):
    config, checkpoint = write(package, name, folder, classes)
    victim = load_victim(f"{package}:{config.filename}", checkpoint=checkpoint, resize=resize)
    return Case(victim, lambda path: own_inference(victim.model, config, path, resize))


def write(package, name, folder, classes):
    """Returns the config, saved in the folder, and the checkpoint's path."""
    config = shrunken(package, name, len(classes))
    config.dump(folder / "config.py")
    with DefaultScope.overwrite_default_scope(package):
        model = MODELS.build(config.model)
    _initialise(model)
    meta = {"dataset_meta": {"classes": tuple(classes)}}
    torch.save({"state_dict": model.state_dict(), "meta": meta}, folder / "weights.pth")
    return type(config).fromfile(folder / "config.py"), folder / "weights.pth"


@torch.no_grad()
def _initialise(model):
    """The framework's initial weights, changed so that every branch carries signal and detects."""
    with mock.patch.object(type(model), "_dump_init_info"):
        model.init_weights()
    for name, parameter in model.named_parameters():
        if parameter.ndim == 4 and len(parameter) == WIDTH and "head" in name:
            nn.init.kaiming_normal_(parameter)
        elif parameter.ndim > 1 and not parameter.any():
            parameter.normal_(std=0.01)
        elif (parameter - _RARE_OBJECT_BIAS).abs().max() < 1e-3:
            parameter.fill_(-2)
        elif name.endswith("fc_reg.weight"):
            parameter.normal_(std=0.001)  # as in Faster R-CNN; Sparse R-CNN's own throws its boxes about
        elif name.endswith("pts_init_out.bias"):
            parameter.copy_(torch.linspace(-3, 3, len(parameter)))  # or every point set starts as one point
        elif "rtm_reg" in name and parameter.ndim == 1:
            parameter.fill_(1)  # distances to the sides, which nothing else keeps positive
    # A photograph's statistics keep activations alive in evaluation mode. Mild residual branches, and units
    # that are mostly on, keep a deep random network smooth, as a trained one is.
    norms = {name: each for name, each in model.named_modules() if isinstance(each, _BatchNorm)}
    for name, norm in norms.items():
        norm.momentum = 1.0
        norm.weight.fill_(0.1 if ".bn3" in name else 0.5)
        norm.bias.fill_(0 if ".bn3" in name else 0.25)
    photo = torch.from_numpy(skimage.data.astronaut()[::2, ::2].copy()).permute(2, 0, 1)
    features = model.extract_feat(model.data_preprocessor({"inputs": [photo]})["inputs"])
    if hasattr(model, "bbox_head") and not hasattr(model, "decoder"):
        model.bbox_head(features)


def own_inference(model, config, path, resize="model"):
    steps = copy.deepcopy(config.test_dataloader.dataset.pipeline)
    steps = [step for step in steps if not step["type"].endswith(("LoadAnnotations", "ConvertBoxType"))]
    if resize == "none":
        steps[1] = {"type": "mmdet.Resize", "scale_factor": 1.0, "keep_ratio": True}
    with DefaultScope.overwrite_default_scope(config.default_scope):
        pipeline = Compose(steps)
    with (
        mock.patch.object(model, "cfg", config, create=True),
        mock.patch.object(mmcv.ops.RiRoIAlignRotated, "forward", riroi_align_on_cpu),
    ):
        found = inference_detector(model, str(path), pipeline).pred_instances
    boxes = get_box_tensor(found.bboxes)
    if boxes.shape[1] == 8:
        boxes = get_box_type("qbox")[1](boxes).convert_to("rbox").tensor
    return Detections(boxes, found.scores, found.labels)


def riroi_align_on_cpu(layer, features, rois):
    """ReDet's definition on mmcv's rotated RoIAlign: pool, then shift the orientations by the angle."""
    pooled = mmcv.ops.roi_align_rotated(
        features, rois, layer.out_size, layer.spatial_scale, layer.num_samples, False, layer.clockwise
    ).unflatten(1, (-1, layer.num_orientations))
    for row, angle in enumerate(rois[:, 5].tolist()):
        steps, rest = divmod(angle * layer.num_orientations / math.tau, 1)
        pooled[row] = (1 - rest) * pooled[row].roll(int(steps), 1) + rest * pooled[row].roll(int(steps) - 1, 1)
    return pooled.flatten(1, 2)
