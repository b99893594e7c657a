"""Real weights through two adapters: facebook/detr-resnet-50 in transformers, and renamed into mmdet.

Clean figures must be equal. Attacked ones agree only roughly, as attacks amplify floating-point noise.

    python -m benchmarks.detr_port [--attack lgp] [--limit 16] [--only mmdet]
"""

import argparse
import json
import re
from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

import lgp_robust
from benchmarks.common import assets
from lgp_robust.victims import Victim, load_victim

REPOSITORY = "facebook/detr-resnet-50"
CONFIG = "detr_r50_8xb2-150e_coco"
CHECKPOINT = Path("runs/detr_port/detr_r50.pth")

# Applied in order to each key.
_RENAMES = {
    r"^model\.": "",
    r"backbone\.conv_encoder\.model": "backbone",
    r"input_projection": "neck.convs.0.conv",
    r"query_position_embeddings": "query_embedding",
    r"decoder\.layernorm": "decoder.post_norm",
    r"self_attn_layer_norm": "norms.0",
    r"encoder_attn_layer_norm": "norms.1",
    r"^(encoder.*)final_layer_norm": r"\1norms.1",
    r"final_layer_norm": "norms.2",
    r"self_attn": "self_attn.attn",
    r"encoder_attn": "cross_attn.attn",
    r"fc1": "ffn.layers.0.0",
    r"fc2": "ffn.layers.1",
    r"class_labels_classifier": "bbox_head.fc_cls",
    r"bbox_predictor\.layers\.0": "bbox_head.reg_ffn.layers.0.0",
    r"bbox_predictor\.layers\.1": "bbox_head.reg_ffn.layers.1",
    r"bbox_predictor\.layers\.2": "bbox_head.fc_reg",
}


def renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    for pattern, replacement in _RENAMES.items():
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    # torch's attention keeps the three projections in one tensor.
    for key in [key for key in weights if ".q_proj." in key]:
        parts = [weights.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return weights


def ported() -> Victim:
    settings = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    weights = renamed(safetensors.torch.load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    # The labels are COCO's ids, gaps included, and the last row is the background.
    count = len(weights["bbox_head.fc_cls.bias"]) - 1
    classes = [settings["id2label"].get(str(label), "N/A") for label in range(count)]
    CHECKPOINT.parent.mkdir(parents=True, exist_ok=True)
    torch.save(weights, CHECKPOINT)
    overrides = {"model.bbox_head.num_classes": count}
    return load_victim(f"mmdet:{CONFIG}", checkpoint=CHECKPOINT, classes=classes, resize="none", overrides=overrides)


def main() -> None:
    builders = {"hf": lambda: load_victim(f"hf:{REPOSITORY}", resize="none"), "mmdet": ported}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--attack", default="lgp")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--only", choices=builders)
    parser.add_argument("--labels", default="bench16.json", help="a file in the assets' data/coco_val")
    arguments = parser.parse_args()
    data = assets() / "data" / "coco_val" / arguments.labels

    print("| adapter | clean mAP50 | attacked mAP50 | PSNR | passes |\n| --- | --- | --- | --- | --- |")
    for name in [arguments.only] if arguments.only else builders:
        run = lgp_robust.evaluate(
            builders[name](),
            data,
            attack=arguments.attack,
            resize="none",
            limit=arguments.limit,
            progress=False,
        )
        figures = f"{100 * run.clean.map50:.2f} | {100 * run.adversarial.map50:.2f}"
        psnr = "unchanged" if run.quality.psnr is None else f"{run.quality.psnr:.1f}"
        print(f"| {name} | {figures} | {psnr} | {run.cost.passes_per_image:.1f} |", flush=True)


if __name__ == "__main__":
    main()
