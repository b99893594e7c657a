"""From a zoo config to a small one of the same architecture."""

import importlib
from pathlib import Path

from mmengine import Config

WIDTH = 32
SIDE = 160
_WIDTHS = (
    "in_channels",
    "out_channels",
    "feat_channels",
    "point_feat_channels",
    "embed_dims",
    "proposal_feature_channel",
    "rfp_inplanes",
    "cls_in_channels",
    "reg_in_channels",
    "reg_offset_out_channels",
    "reg_cls_out_channels",
)
_SETTINGS = dict.fromkeys(_WIDTHS, WIDTH) | {
    "fc_out_channels": 2 * WIDTH,
    "cls_out_channels": 2 * WIDTH,
    "feedforward_channels": 2 * WIDTH,
    "aspp_out_channels": WIDTH // 4,
    "num_feats": WIDTH // 2,
    "stacked_convs": 2,
    "num_layers": 2,
    "num_groups": 4,
    "num_queries": 30,
    "num_proposals": 30,
    "num_dn_queries": 10,
    "nms_pre": 200,
    "max_per_img": 30,
    "num": 64,
    "frozen_stages": -1,
    "norm_eval": False,
    "init_cfg": None,
    "pretrained": None,
}
_GROUP_NORM = {"type": "GN", "num_groups": 4}


def shrunken(package, name, class_count):
    root = Path(importlib.import_module(package).__file__).parent / ".mim" / "configs"
    full = Config.fromfile(root / f"{name}.py").to_dict()
    model = _narrowed(full["model"], _SETTINGS | {"num_classes": class_count})
    # Only Faster R-CNN's rows differ by their backbone's depth.
    model["neck"]["in_channels"] = _shrink_backbone(model["backbone"], keep_depth="faster_rcnn/" in name)[
        -len(full["model"]["neck"]["in_channels"]) :
    ]
    if "rfp_backbone" in model["neck"]:
        _shrink_backbone(model["neck"]["rfp_backbone"], keep_depth=True)
    if model["type"] in ("ATSS", "FCOS", "GFL", "TOOD", "VFNet", "mmdet.FCOS"):
        model["bbox_head"]["norm_cfg"] = _GROUP_NORM
    if model["type"] == "DDOD":
        model["bbox_head"].update(norm_cfg=_GROUP_NORM, use_dcn=False)
    if "decoder" in model:
        model["bbox_head"]["embed_dims"] = WIDTH
    if model["type"] == "SparseRCNN":
        head = model["roi_head"]
        head.update(num_stages=3, stage_loss_weights=[1] * 3, bbox_head=head["bbox_head"][:3])

    pipeline = full["test_dataloader"]["dataset"]["pipeline"]
    pipeline = _narrowed(pipeline, {"scale": (SIDE, SIDE), "size": (SIDE, SIDE)})
    dataset = {"type": full["test_dataloader"]["dataset"]["type"], "pipeline": pipeline}
    return Config({"default_scope": package, "model": model, "test_dataloader": {"dataset": dataset}})


def _narrowed(node, settings):
    if isinstance(node, dict):
        return {
            key: settings[key] if key in settings and value is not None else _narrowed(value, settings)
            for key, value in node.items()
        }
    return type(node)(_narrowed(each, settings) for each in node) if isinstance(node, list | tuple) else node


def _shrink_backbone(backbone, keep_depth):
    """Returns the channels of its four stages."""
    if "widen_factor" in backbone:
        backbone.update(widen_factor=0.125, deepen_factor=0.167)
        return [16, 32, 64, 128]
    bottlenecks = keep_depth or "sac" in backbone or "dcn" in backbone
    base = 4 if bottlenecks else 16
    backbone.update(base_channels=base, stem_channels=16, zero_init_residual=False)
    if "groups" in backbone:
        backbone.update(groups=4, base_width=2)
    if not bottlenecks:
        backbone["depth"] = 18
    return [16, 32, 64, 128]
