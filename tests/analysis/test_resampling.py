import numpy as np
import pytest
import torch

from lgp_robust.analysis.resampling import Rankings, map50_estimate, rankings_of, scenes_of
from lgp_robust.analysis.stored import Run
from lgp_robust.metrics.quality import Distortion
from lgp_robust.results.scored import Scored
from lgp_robust.results.scoring import Scoring
from lgp_robust.structures import Cost, Detections, Objects
from tests.references import pycocotools_figures
from tests.simulated import Simulated, world

CLASSES = ("a", "b", "c", "rare")


def image(number):
    corners = torch.rand(5, 2) * 200
    labels = torch.randint(3, (5,)).index_fill(0, torch.tensor(0), 3 if number == 0 else 0)
    objects = Objects.of(torch.cat([corners, corners + 40], 1), labels, torch.rand(5) < 0.1 * (number > 0))
    return Detections(objects.boxes.repeat(3, 1) + 7 * torch.randn(15, 4), torch.rand(15), labels.repeat(3)), objects


def run_of(images, rule):
    records = {
        f"{n:02}": Scored(objects, found, found, Distortion(), Cost(), "") for n, (found, objects) in enumerate(images)
    }
    return Run.read(Scoring(CLASSES, rule, 100, 0.5, None).results(records, None))


@pytest.mark.parametrize("counts", [[1] * 8, [0, 3, 0, 1, 2, 0, 1, 1], [2, 0, 0, 0, 0, 0, 0, 6]])
def test_a_resample_equals_pycocotools_on_the_repeated_images(counts):
    images = [image(number) for number in range(8)]
    repeated = [each for each, count in zip(images, counts, strict=True) for _ in range(count)]
    (ours,) = rankings_of(run_of(images, "coco"), "adversarial").map50(np.array(counts, float)[:, None])
    assert ours == pytest.approx(pycocotools_figures(repeated, CLASSES, 100)["map50"], abs=1e-9)


@pytest.mark.parametrize("rule", ["coco", "dota"])
def test_the_stored_matches_give_the_runs_own_figure_and_curve(rule):
    run = run_of([image(number) for number in range(8)], rule)
    rankings = rankings_of(run, "clean")
    assert [rankings.map50()[0], rankings.precision_curve().mean()] == pytest.approx([run["clean"]["map50"]] * 2)


def test_tiles_are_grouped_by_scene():
    names = [
        "P1__1024__0___0.png",
        "P1__0.5__824___0.png",
        "P2__682__5___7.jpg",
        "P3.jpg",
        "my__photo.jpg",
        "my__cat.jpg",
    ]
    scenes = scenes_of(names)
    assert scenes[0] == scenes[1]
    assert len(set(scenes)) == 5


def test_the_interval_covers_the_true_figure_about_19_times_in_20():
    truth = rankings_of(Simulated(world(999, 6000), 0).run, "clean").map50()[0]
    estimates = [map50_estimate(rankings_of(Simulated(world(seed, 80), seed).run, "clean")) for seed in range(100)]
    assert 88 <= sum(each.low <= truth <= each.high for each in estimates) < 100


def test_copies_of_a_tile_do_not_narrow_the_interval():
    single = Simulated(world(0, 20), 0).run
    copies = {f"P{name}__1__{x}___0": each for name, each in single["per_image"].items() for x in range(9)}
    tiled = Run("", single.content | {"per_image": copies}, {})
    as_images = Rankings.of(tiled, "clean", list(copies), np.arange(len(copies)))
    errors = [
        map50_estimate(each).error for each in (rankings_of(single, "clean"), rankings_of(tiled, "clean"), as_images)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.2)
    assert errors[2] == pytest.approx(errors[0] / 3, rel=0.2)
