"""The real models and images that the benchmarks share."""

import json
import os
import platform
from pathlib import Path

import torch

from lgp_robust.data import Dataset, read_dataset
from lgp_robust.victims import Victim, load_victim
from lgp_robust.victims.quick import has_bfloat16

DETR = "hf:facebook/detr-resnet-50"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def assets() -> Path:
    if "LGP_ROBUST_ASSETS" not in os.environ:
        raise SystemExit("set LGP_ROBUST_ASSETS to the folder of real data (see docs/development.md)")
    return Path(os.environ["LGP_ROBUST_ASSETS"])


def held_out_coco() -> Dataset:
    """The 128 validation images on which no setting was chosen. Settings come from bench16.json and 16 more."""
    folder = assets() / "data/coco_val"
    used = {image["file_name"] for image in json.loads((folder / "bench16.json").read_text())["images"]}
    dataset = read_dataset(folder / "annotations.json")
    return dataset.named({record.name for record in dataset.records} - used).limited(128)


def small_dota() -> Dataset:
    """The 48 smallest of DOTA's validation images, on which a pass is cheap."""
    dataset = read_dataset(assets() / "data/dota/val")
    ranked = sorted(dataset.records, key=lambda record: record.size[0] * record.size[1])
    return dataset.named({record.name for record in ranked[:48]})


def oriented_rcnn() -> Victim:
    stem = assets() / "models/oriented_rcnn_r18_dota"
    return load_victim(f"mmrotate:{stem}.py", checkpoint=f"{stem}.pth")


def hardware() -> str:
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{platform.machine()} CPU"
    bfloat16 = "with" if has_bfloat16(DEVICE) else "without"
    return f"{name} {bfloat16} bfloat16 instructions, {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_table(rows: list[dict[str, str]]) -> None:
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |", flush=True)
