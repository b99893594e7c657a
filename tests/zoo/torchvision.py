"""torchvision's own heads, transforms and losses, on a backbone of five narrow convolutions."""

from functools import partial
from unittest import mock

import torch
from torch import nn
from torchvision.io import decode_image
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, fcos, retinanet, ssd, ssdlite
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

from lgp_robust.structures import Detections
from lgp_robust.victims import load_victim
from tests.zoo import Case

WIDTH = 32
SIZE = {"min_size": 128, "max_size": 192}
NORM = partial(nn.GroupNorm, 4)


def stages():
    widths = [3, 16, WIDTH, WIDTH, WIDTH, WIDTH]
    return nn.Sequential(*(Conv2dNormActivation(*widths[i : i + 2], stride=2, norm_layer=NORM) for i in range(5)))


def pyramid():
    """Four levels, of strides 8 to 64."""
    return BackboneWithFPN(stages(), {"2": "0", "3": "1", "4": "2"}, [WIDTH] * 3, WIDTH)


def anchors(ratios=(0.5, 1.0, 2.0), sizes=(16, 32, 64, 128)):
    return AnchorGenerator([(size,) for size in sizes], [ratios] * len(sizes))


def make_faster_rcnn(labels, v2=False, kind=detection.FasterRCNN):
    head = (
        faster_rcnn.FastRCNNConvFCHead((WIDTH, 4, 4), [WIDTH], [128], NORM)
        if v2
        else faster_rcnn.TwoMLPHead(WIDTH * 16, 128)
    )
    return kind(
        pyramid(),
        rpn_anchor_generator=anchors(),
        rpn_head=RPNHead(WIDTH, 3, conv_depth=1 + v2),
        rpn_post_nms_top_n_train=100,
        rpn_post_nms_top_n_test=100,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2"], 4, 2),
        box_head=head,
        box_predictor=faster_rcnn.FastRCNNPredictor(128, labels),
        box_batch_size_per_image=64,
        **SIZE,
    )


def make_retinanet(labels):
    head = retinanet.RetinaNetHead(WIDTH, 3, labels, NORM)
    # An untrained head scores 0.01, below the default threshold.
    return detection.RetinaNet(pyramid(), labels, anchor_generator=anchors(), head=head, score_thresh=0.01, **SIZE)


def make_fcos(labels):
    head = fcos.FCOSHead(WIDTH, 1, labels, num_convs=2)
    # Distances pass through a ReLU, where half of an untrained head's would be stuck at zero.
    nn.init.ones_(head.regression_head.bbox_reg.bias)
    generator = anchors((1.0,), (8, 16, 32, 64))
    return detection.FCOS(pyramid(), labels, anchor_generator=generator, head=head, score_thresh=0.05, **SIZE)


def make_ssd(labels, lite=False):
    backbone = pyramid()
    backbone.out_channels = [WIDTH] * 4
    generator = DefaultBoxGenerator([[2]] * 4, min_ratio=0.1, max_ratio=0.8)
    if not lite:
        return ssd.SSD(backbone, generator, (160, 128), labels)
    head = ssdlite.SSDLiteHead(backbone.out_channels, generator.num_anchors_per_location(), labels, NORM)
    return ssd.SSD(backbone, generator, (160, 128), labels, head=head, score_thresh=0.001)


def reference(model, resize, path):
    image = decode_image(path, "RGB") / 255
    size = {"fixed_size": model.transform.fixed_size}
    if resize == "none":
        size["fixed_size"] = image.shape[2], image.shape[1]
    training = model.training
    with torch.no_grad(), mock.patch.multiple(model.transform, **size):
        (found,) = model.eval()([image])
    model.train(training)
    return Detections(found["boxes"], found["scores"], found["labels"] - 1)[found["labels"] > 0]


def build(make, folder, classes, resize):
    model = make(len(classes) + 1)
    return Case(load_victim(model, classes=classes, resize=resize), partial(reference, model, resize))


MODELS = {
    "torchvision-faster-rcnn": partial(build, make_faster_rcnn),
    "torchvision-faster-rcnn-v2": partial(build, partial(make_faster_rcnn, v2=True)),
    "torchvision-retinanet": partial(build, make_retinanet),
    "torchvision-fcos": partial(build, make_fcos),
    "torchvision-ssd": partial(build, make_ssd),
    "torchvision-ssdlite": partial(build, partial(make_ssd, lite=True)),
}
