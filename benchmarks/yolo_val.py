"""Does a YOLO model's clean mAP50 agree with ``yolo val``, and where does a gap come from?

Fits a small model to a few real images with Ultralytics' own trainer, and scores it on them. Each row differs
from the one above in one thing, from ``yolo val`` down to our defaults.

    python -m benchmarks.yolo_val [--tasks detect obb] [--epochs 200]
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import yaml
from PIL import Image

import lgp_robust
from benchmarks.common import assets
from lgp_robust.data import Record

TASKS = {"detect": ("yolov8n.yaml", "coco_val/bench16.json"), "obb": ("yolov8n-obb.yaml", "dota/val")}
IMAGES = 8
SIZE = 192


def typical_size(record: Record) -> float:
    """The median side of an image's objects as a share of its own, or 0 where they are too few to matter."""
    if record.objects is None or len(record.objects) < 5:
        return 0.0
    return float(record.objects.box_type.areas(record.objects.boxes).median().sqrt()) / max(record.size)


def write_data(source: Path, task: str, folder: Path) -> Path:
    """The images with the largest objects, as PNG so that both tools see the same pixels, and YOLO labels."""
    dataset = lgp_robust.read_dataset(source)
    names: dict[str, int] = {}
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for number, record in enumerate(sorted(dataset.records, key=typical_size)[-IMAGES:]):
        assert record.objects is not None
        objects, kind = record.objects.counted(), dataset.box_type
        Image.fromarray(record.load().permute(1, 2, 0).numpy()).save(folder / "images" / f"{number}.png")
        centre_and_size = torch.stack([kind.centres(objects.boxes), kind.sizes(objects.boxes)], dim=1)
        pairs = kind.corners(objects.boxes) if task == "obb" else centre_and_size
        shares = (pairs / torch.tensor(record.size[::-1])).clamp(0, 1).flatten(1).tolist()
        labels = [names.setdefault(dataset.classes[label], len(names)) for label in objects.labels.tolist()]
        rows = [" ".join(map(str, [label, *row])) for label, row in zip(labels, shares, strict=True)]
        (folder / "labels" / f"{number}.txt").write_text("\n".join(rows))
    config = {"path": str(folder), "train": "images", "val": "images", "names": list(names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(config))
    return folder / "data.yaml"


def fit(architecture: str, data: Path, epochs: int) -> Path:
    from ultralytics import YOLO

    # Shifts and zooms stay on: a model that had memorised positions would exaggerate the effect of padding.
    augmentation = {"mosaic": 0.0, "fliplr": 0.0, "hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0, "scale": 0.1}
    schedule = {"epochs": epochs, "batch": 4, "nbs": 4, "optimizer": "AdamW", "lr0": 2e-3}
    output = {"project": data.parent, "name": "fit", "val": False, "save": False, "plots": False}
    YOLO(architecture).train(data=data, imgsz=SIZE, device="cpu", **augmentation, **schedule, **output)
    return data.parent / "fit" / "weights" / "last.pt"


def stepwise_ap(sampled: bool) -> Any:
    """In place of their trapezoids: COCO's mean precision at 101 recalls, or the exact area."""

    def compute_ap(recall: Any, precision: Any) -> tuple[float, Any, Any]:
        best = np.maximum.accumulate(precision[::-1])[::-1]
        if sampled:
            return np.append(best, 0)[np.searchsorted(recall, np.linspace(0, 1, 101))].mean(), best, recall
        return np.diff(recall, prepend=0) @ best, best, recall

    return compute_ap


def compare(task: str, weights: Path, data: Path) -> Iterator[tuple[str, float | None]]:
    from ultralytics import YOLO

    def theirs(batch: int = 1) -> float:
        metrics = YOLO(weights).val(data=data, batch=batch, device="cpu", project=data.parent, plots=False)
        return float(metrics.box.map50)

    def ours(**options: Any) -> Any:
        victim = lgp_robust.load_victim(f"ultralytics:{weights}", **options)
        return lgp_robust.evaluate(victim, data, attack="none", out=None, progress=False).clean

    yield "`yolo val`", theirs(batch=16)
    yield "`yolo val batch=1`", theirs()
    with ExitStack() as changes:
        if task == "obb":
            target = "ultralytics.models.yolo.obb.val.batch_probiou"
            changes.enter_context(mock.patch(target, lgp_robust.ROTATED.pairwise_iou))
            yield "the same, matching by polygon IoU, not ProbIoU", theirs()
        changes.enter_context(mock.patch("ultralytics.utils.metrics.compute_ap", stepwise_ap(task != "obb")))
        yield f"the same, with {'all-point' if task == 'obb' else 'COCO'} AP", theirs()

    padded, default = ours(letterbox="val"), ours()
    if task == "obb":
        yield "ours, `letterbox=val`, all-point", padded.map50_all_point
        yield "ours, all-point", default.map50_all_point
        yield "ours, 11-point", default.map50
    else:
        yield "ours, `letterbox=val`", padded.map50
        yield "ours", default.map50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()
    folder = assets().absolute()

    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=scratch)
        # Even offline, Ultralytics fetches a font for its plots whenever it reads a data set.
        with mock.patch("ultralytics.data.utils.check_font"):
            for task in arguments.tasks:
                architecture, source = TASKS[task]
                data = write_data(folder / "data" / source, task, Path(scratch) / task)
                weights = fit(architecture, data, arguments.epochs)
                print(f"\n| {architecture} | mAP50 |\n|---|---|")
                for name, value in compare(task, weights, data):
                    print(f"| {name} | {value:.4f} |", flush=True)


if __name__ == "__main__":
    main()
