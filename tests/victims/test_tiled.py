import weakref
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.data import read_dataset
from lgp_robust.errors import AttackError
from lgp_robust.structures import Detections, Objects, from_bytes
from lgp_robust.victims import Candidates, Victim
from lgp_robust.victims.tiled import TiledVictim
from tests.data.files import write_text

CELL = 8


class Squares(Victim):
    """Finds the cells of a grid that are bright red (label 0) or green (label 1)."""

    def __init__(self, box_type=HORIZONTAL):
        super().__init__(["plane", "ship"], box_type, max_detections=500)
        self.dropout = nn.Dropout(0.5)
        self.calls = 0
        self.activations = []
        self.most_alive = 0

    def forward(self, images):
        self.calls += 1
        cells = self.dropout(F.avg_pool2d(images, CELL))
        # Squaring saves its input for the backward pass, so this lives as long as the graph does.
        self.activations.append(weakref.ref(cells))
        self.most_alive = max(self.most_alive, sum(each() is not None for each in self.activations))
        y, x = torch.meshgrid(*(torch.arange(side) * float(CELL) for side in cells.shape[2:]), indexing="ij")
        found = []
        for red, green, blue in cells.square().flatten(2):
            left, top = x.flatten() + blue, y.flatten()
            side = torch.full_like(top, CELL)
            parts = [left, top, left + CELL, top + CELL]
            if self.box_type is ROTATED:
                parts = [left + CELL / 2, top + CELL / 2, side, side, side * 0]
            logits = torch.stack([red, green], dim=1) * 12 - 6
            found.append(Candidates(torch.stack(parts, dim=1), logits, "sigmoid", quality=1 - blue / 10))
        return found


def scene_with(size, cells):
    scene = torch.zeros(3, *size)
    for x, y, label in cells:
        scene[label, y : y + CELL, x : x + CELL] = 1
    return scene


def objective(found):
    return (found.scores.sum(1) * found.boxes.sum(1)).sum()


def gradient_of(victim, scene, function=objective):
    scene = scene.clone().requires_grad_()
    return torch.autograd.grad(function(victim.candidates([scene])[0]), scene)[0]


def by_hand(victim, scene):
    """The gradient for a 48 x 56 scene in tiles of 32 that overlap by 8, through one ordinary graph."""
    scene, total = scene.clone().requires_grad_(), 0
    for left in (0, 24):
        for top in (0, 16):
            (found,) = victim.candidates([scene[:, top : top + 32, left : left + 32]])
            total += objective(replace(found, boxes=victim.box_type.translate(found.boxes, left, top)))
    return torch.autograd.grad(total, scene)[0]


@pytest.mark.parametrize("box_type", [HORIZONTAL, ROTATED])
def test_the_gradient_is_that_of_one_graph_over_all_tiles_even_in_training_mode(box_type):
    victim, scene = Squares(box_type).train(), torch.rand(3, 48, 56)
    torch.testing.assert_close(gradient_of(TiledVictim(victim, 32, 8), scene), by_hand(victim, scene))
    assert victim.dropout.training


def test_the_gradient_survives_rows_that_come_back_in_another_order():
    class Shuffling(Squares):
        def forward(self, images):
            return [found[torch.randperm(len(found))] for found in super().forward(images)]

    scene = torch.rand(3, 48, 56)
    torch.testing.assert_close(gradient_of(TiledVictim(Shuffling(), 32, 8), scene), by_hand(Squares(), scene))


def test_only_tiles_with_a_gradient_run_again():
    victim = Squares()
    gradient = gradient_of(TiledVictim(victim, 32, 8), torch.rand(3, 48, 56), lambda f: f.logits[-1, 0])
    assert victim.calls == 4 + 1
    assert gradient.count_nonzero() == gradient[0, -CELL:, -CELL:].count_nonzero() == CELL**2


def test_a_cut_graph_is_not_hidden():
    class CutScores(Squares):
        def forward(self, images):
            return [replace(found, logits=found.logits.detach()) for found in super().forward(images)]

    class CutPixels(Squares):
        def forward(self, images):
            return super().forward(images.detach() * torch.ones(1, requires_grad=True))

    scene = torch.rand(3, 48, 56, requires_grad=True)
    (found,) = TiledVictim(CutScores(), 32, 8).candidates([scene])
    assert (found.logits.requires_grad, found.boxes.requires_grad) == (False, True)
    with pytest.raises(AttackError, match="no gradient"):
        gradient_of(TiledVictim(CutPixels(), 32, 8), scene.detach())


def test_an_object_in_four_tiles_is_detected_once_for_each_class():
    scene = scene_with((48, 56), [(24, 24, 0), (24, 24, 1), (48, 40, 1)])
    (found,) = TiledVictim(Squares(), 32, 8).detect([scene])
    assert sorted(zip(found.labels.tolist(), found.boxes.tolist(), strict=True)) == [
        (0, [24, 24, 32, 32]),
        (1, [24, 24, 32, 32]),
        (1, [48, 40, 56, 48]),
    ]


@pytest.mark.parametrize(("width", "count"), [(38, 1), (39, 2)])
def test_rotated_detections_merge_above_an_iou_of_a_tenth(width, count):
    class OnePerTile(Squares):
        def infer(self, images):
            return [Detections(torch.tensor([[16.0, 16, 8, 8, 0]]), torch.ones(1), torch.zeros(1).long())]

    # The two tiles' boxes are 6 or 7 pixels apart: IoU 2/14 or 1/15.
    (found,) = TiledVictim(OnePerTile(ROTATED), 32, 8).detect([torch.zeros(3, 32, width)])
    assert len(found) == count


def test_rows_behind_final_detections_are_kept_however_low_they_rank():
    class WeakestOnly(Squares):
        def infer(self, images):
            return [found[-1:] for found in super().infer(images)]

    scene = scene_with((32, 64), [(0, 0, 0), (8, 0, 0), (16, 16, 1)])
    scene[1] *= 0.8
    (found,) = TiledVictim(WeakestOnly(), 32, 0, rows_per_tile=2).candidates([scene])
    assert len(found) == 3 + 2
    assert found.boxes[:3].tolist() == [[0, 0, 8, 8], [8, 0, 16, 8], [16, 16, 24, 24]]


def test_images_up_to_the_limit_go_whole():
    victim, scene = Squares(), torch.rand(3, 48, 56)
    tiled = TiledVictim(victim, 32, 8, whole_up_to=56)
    assert torch.equal(tiled.candidates([scene])[0].boxes, victim.candidates([scene])[0].boxes)
    assert torch.equal(tiled.detect([scene])[0].boxes, victim.detect([scene])[0].boxes)
    assert victim.calls == 4


def test_objects_are_counted_per_view():
    boxes = torch.tensor([[0, 0, 4, 4], [26, 0, 30, 4], [50, 0, 54, 4], [54, 0, 70, 4]])
    objects = Objects.of(boxes, torch.zeros(4))
    assert TiledVictim(Squares(), 32, 8).most_objects_per_view(objects, (32, 56)) == 3
    assert TiledVictim(Squares(), 64, 8).most_objects_per_view(objects, (32, 56)) == 4


def test_a_4000_pixel_scene_with_2000_objects_holds_one_tile_at_a_time(tmp_path):
    places = [(x, y) for x in range(0, 4000, 80) for y in range(0, 4000, 96)][:2000]
    picture = Image.new("RGB", (4000, 4000))
    for x, y in places:
        picture.paste("red", (x, y, x + CELL, y + CELL))
    rows = [f"{x} {y} {x + CELL} {y} {x + CELL} {y + CELL} {x} {y + CELL} plane 0" for x, y in places]
    write_text(tmp_path / "labelTxt/scene.txt", "\n".join(rows))
    (tmp_path / "images").mkdir()
    picture.save(tmp_path / "images/scene.bmp")
    (record,) = read_dataset(tmp_path).records
    scene, victim = from_bytes(record.load()), Squares(ROTATED)
    tiled = TiledVictim(victim, rows_per_tile=50)

    (final,) = tiled.detect([scene])
    assert sorted((final.boxes[:, :2] - CELL / 2).tolist()) == [list(place) for place in places]
    # A tile spans 13 columns and 11 rows of objects.
    assert tiled.most_objects_per_view(record.objects, record.size) == 13 * 11

    (found,) = tiled.candidates([scene.requires_grad_()])
    assert len(found) <= 25 * 13 * 11
    (gradient,) = torch.autograd.grad(found.logits[found.best_scores > 0.5, 0].sum(), scene)
    assert torch.equal(gradient[0] > 0, scene[0] > 0)
    assert victim.most_alive <= 2
