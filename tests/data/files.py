"""Small data sets, written on the spot."""

import json

import numpy as np
from PIL import Image


def write_image(path, size=(40, 60), seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return pixels


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def coco_content():
    return {
        "images": [
            {"id": 1, "file_name": "a.jpg", "height": 40, "width": 60},
            {"id": 2, "file_name": "b.jpg", "height": 40, "width": 60},
        ],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 3, "bbox": [2, 4, 10, 20], "area": 200, "iscrowd": 0},
            {"id": 2, "image_id": 1, "category_id": 1, "bbox": [30, 5, 8, 6], "area": 48, "iscrowd": 0},
        ],
        "categories": [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}],
    }


COCO_OBJECTS = {"a.jpg": [("car", [2, 4, 12, 24]), ("person", [30, 5, 38, 11])], "b.jpg": []}


def write_coco(root, content=None, file="labels.json", images="images"):
    for name in ("a.jpg", "b.jpg"):
        write_image(root / images / name)
    return write_text(root / file, json.dumps(content or coco_content()))


def objects_of(dataset):
    """Each image's class names and boxes, to a hundredth of a pixel."""
    return {
        record.name: [
            (dataset.classes[label], [round(value, 2) for value in box])
            for label, box in zip(record.objects.labels.tolist(), record.objects.boxes.tolist(), strict=True)
        ]
        for record in dataset.records
    }
