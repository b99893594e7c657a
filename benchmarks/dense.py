"""A small FCOS for DOTA's upright boxes: the dense detector with real weights that the benchmarks use.

    python -m benchmarks.dense    # trains it on dota/train, into runs/fcos/model.pth

Its backbone starts from the Oriented R-CNN's, as there is little data to learn from. The rest starts at random.
"""

import math
from pathlib import Path

import torch
from torch import nn
from torchvision.models import resnet18
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOSHead

import lgp_robust
from benchmarks import common
from lgp_robust.victims import Victim, load_victim

CHECKPOINT = Path("runs/fcos/model.pth")
WIDTH = 64
CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter"),
)


def fcos(checkpoint: Path | None = None) -> Victim:
    """For ``--model python:benchmarks.dense.fcos``. Images keep their size."""
    backbone = BackboneWithFPN(resnet18(), {"layer2": "0", "layer3": "1"}, [128, 256], WIDTH)
    head = FCOSHead(WIDTH, 1, len(CLASSES), num_convs=2)
    # Distances pass through a ReLU, where half of an untrained head's would be stuck at zero.
    nn.init.ones_(head.regression_head.bbox_reg.bias)
    nn.init.constant_(head.classification_head.cls_logits.bias, -math.log(999))
    anchors = AnchorGenerator([(8,), (16,), (32,)], [(1.0,)] * 3)
    model = FCOS(backbone, len(CLASSES), anchor_generator=anchors, head=head, detections_per_img=300)
    if checkpoint is not None:
        model.load_state_dict(torch.load(checkpoint))
    return load_victim(model.eval(), classes=CLASSES, resize="none")


def main() -> None:
    torch.manual_seed(0)
    victim = fcos()
    victim.model.backbone.body.load_state_dict(common.oriented_rcnn().model.backbone.state_dict())
    recipe = {"steps": 1500, "rounds": 1, "crop": 256, "learning_rate": 2e-3, "backbone_rate": 0.1, "val_limit": 4}
    lgp_robust.finetune(victim, common.assets() / "data/dota/train", CHECKPOINT.parent, "none", hold_out=0.05, **recipe)


if __name__ == "__main__":
    main()
