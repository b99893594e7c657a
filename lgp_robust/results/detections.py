"""Detections in the formats that COCO's and DOTA's own scorers read."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from torchvision.ops import box_convert

from lgp_robust.boxes import ROTATED
from lgp_robust.data import Dataset, output_names
from lgp_robust.structures import Detections
from lgp_robust.writing import write_text


def save_detections(found: Mapping[str, Detections], dataset: Dataset, stem: Path) -> None:
    """Write ``STEM.json``, or for DOTA's data or rotated boxes ``STEM/TaskN_CLASS.txt``.

    Classes that the data lacks are left out.
    """
    if dataset.box_type is ROTATED or dataset.format == "dota":
        _save_dota(found, dataset, stem)
    else:
        write_text(stem.with_suffix(".json"), json.dumps(_coco(found, dataset)))


def _coco(found: Mapping[str, Detections], dataset: Dataset) -> list[dict[str, object]]:
    ids = {record.name: record.name if record.id is None else record.id for record in dataset.records}
    return [
        {"image_id": ids[name], "category_id": dataset.ids.get(label, label), "bbox": box, "score": score}
        for name, each in found.items()
        for box, score, label in zip(
            box_convert(each.boxes.double(), "xyxy", "xywh").tolist(),
            each.scores.tolist(),
            each.labels.tolist(),
            strict=True,
        )
        if label in dataset.scored
    ]


def _save_dota(found: Mapping[str, Detections], dataset: Dataset, folder: Path) -> None:
    rotated = dataset.box_type is ROTATED
    lines: dict[int, list[str]] = defaultdict(list)
    for name, each in found.items():
        boxes = ROTATED.corners(each.boxes).flatten(1) if rotated else each.boxes
        for box, score, label in zip(boxes.tolist(), each.scores.tolist(), each.labels.tolist(), strict=True):
            numbers = " ".join(f"{value:.2f}" for value in box)
            lines[label].append(f"{PurePosixPath(name).with_suffix('')} {score:.8g} {numbers}\n")
    # A class's name is the user's text, so it is made safe as an image's is.
    names = {label: str(dataset.ids.get(label, dataset.classes[label])) for label in dataset.scored}
    titles = {label: f"Task{2 - rotated}_{name.replace('/', '_')}.txt" for label, name in names.items()}
    files = output_names(titles.values())
    for label, title in titles.items():
        write_text(folder / files[title].with_suffix(".txt"), "".join(lines[label]))
