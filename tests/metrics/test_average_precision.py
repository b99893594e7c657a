import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.metrics import MeanAveragePrecision
from lgp_robust.structures import Detections, Objects
from tests.references import pycocotools_figures

CLASSES = ("a", "b", "c")


def random_images(seed, rotated=False, count=4):
    """Crowded objects, with detections that are near them, repeat them, mislabel them and tie in score."""
    torch.manual_seed(seed)
    images = []
    for _ in range(count):
        n = int(torch.randint(0, 12, ()))
        boxes = torch.rand(n, 5) * torch.tensor([90, 90, 130, 130, 3 * rotated]) + torch.tensor([100, 100, 8, 8, 0])
        labels = torch.randint(3, (n,))
        rows = torch.arange(n).repeat(3)
        near = boxes[rows] * (1 + 0.12 * torch.rand(3 * n, 1) * torch.randn(3 * n, 5))
        guesses = torch.where(torch.rand(3 * n) < 0.8, labels[rows], torch.randint(3, (3 * n,)))
        scores = torch.rand(3 * n) if rotated else torch.randint(1, 20, (3 * n,)) / 20
        if not rotated:
            boxes, near = ROTATED.hulls(boxes), ROTATED.hulls(near)
        areas = None if rotated else HORIZONTAL.areas(boxes) * 0.7
        images.append((Detections(near, scores, guesses), Objects.of(boxes, labels, torch.rand(n) < 0.2, areas)))
    return images


def summary(images, **options):
    metric = MeanAveragePrecision(CLASSES, **options)
    metric.update(*zip(*images, strict=True))
    return metric.summary()


@given(st.integers(0, 10_000), st.sampled_from([100, 3]))
def test_equals_pycocotools(seed, cap):
    images = random_images(seed)
    ours, theirs = summary(images, max_detections=cap), pycocotools_figures(images, CLASSES, cap)
    for name, expected in theirs.items():
        actual = {key: each["ap"] for key, each in ours.by_class.items()} if name == "by_class" else getattr(ours, name)
        assert actual == pytest.approx(expected, abs=1e-9), name


@pytest.mark.parametrize("seed", range(2))
def test_rotated_equals_mmrotate(seed, monkeypatch):
    from multiprocessing import dummy

    mean_ap = pytest.importorskip("mmrotate.evaluation.functional.mean_ap")

    monkeypatch.setattr(mean_ap, "get_context", lambda _: dummy)
    images = random_images(seed, rotated=True, count=10)
    detections = [
        [torch.cat([found.boxes, found.scores[:, None]], 1)[found.labels == label].numpy() for label in range(3)]
        for found, _ in images
    ]
    annotations = [
        {
            "bboxes": objects.counted().boxes.numpy(),
            "labels": objects.counted().labels.numpy(),
            "bboxes_ignore": objects.boxes[objects.ignored].numpy(),
            "labels_ignore": objects.labels[objects.ignored].numpy(),
        }
        for _, objects in images
    ]
    ours = summary(images, rule="dota")
    for actual, threshold, sampled in (
        (ours.map50, 0.5, True),
        (ours.map75, 0.75, True),
        (ours.map50_all_point, 0.5, False),
    ):
        expected, _ = mean_ap.eval_rbbox_map(
            detections, annotations, iou_thr=threshold, use_07_metric=sampled, logger="silent"
        )
        assert actual == pytest.approx(expected, abs=1e-6)


def test_no_detections_score_zero_and_a_size_without_objects_is_none():
    nothing = Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.long))
    result = summary([(nothing, Objects.of(torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([1])))])
    assert (result.map, result.map50, result.map_small, result.map_large) == (0, 0, 0, None)


def test_an_image_given_twice_counts_once_and_compute_can_be_logged():
    images = random_images(1)
    metric = MeanAveragePrecision(CLASSES)
    for row in (0, 1, 2, 3, 1, 1):
        metric.update([images[row][0]], [images[row][1]], [str(row)])
    assert np.isclose(metric.compute()["map50"], pycocotools_figures(images, CLASSES, 100)["map50"])
