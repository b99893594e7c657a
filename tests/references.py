"""Scoring by the official tools, with none of the project's metrics."""

import contextlib
import io

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def coco_precision(labels, detections, cap=100):
    """pycocotools' [IoU threshold, recall, class, size] precisions, for a COCO dict and a list of results."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}} | labels
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(detections), "bbox")
        scorer.params.maxDets = [cap]
        scorer.evaluate()
        scorer.accumulate()
    return scorer.eval["precision"][..., 0]


def mean_of_present(values):
    return float(values[values >= 0].mean()) if (values >= 0).any() else None


def pycocotools_figures(images, classes, cap):
    annotations, detections = [], []
    for number, (found, objects) in enumerate(images):
        for box, label, crowd, area in zip(*(part.tolist() for part in vars(objects).values()), strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": label,
                    "bbox": xywh(box),
                    "iscrowd": crowd,
                    "area": area,
                }
            )
        for box, score, label in zip(*(part.tolist() for part in vars(found).values()), strict=True):
            detections.append({"image_id": number, "category_id": label, "bbox": xywh(box), "score": score})
    labels = {
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": label} for label in range(len(classes))],
        "annotations": annotations,
    }
    precision = coco_precision(labels, detections, cap)
    by_class = {name: mean_of_present(precision[:, :, label, 0]) for label, name in enumerate(classes)}
    return {
        "map": mean_of_present(precision[..., 0]),
        "map50": mean_of_present(precision[0, ..., 0]),
        "map75": mean_of_present(precision[5, ..., 0]),
        "map_small": mean_of_present(precision[..., 1]),
        "map_medium": mean_of_present(precision[..., 2]),
        "map_large": mean_of_present(precision[..., 3]),
        "by_class": {name: value for name, value in by_class.items() if value is not None},
    }
