import math

import pytest
import shapely
import shapely.affinity
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from lgp_robust.boxes import HORIZONTAL, ROTATED, box_type_of
from lgp_robust.errors import InputError


def polygon(box):
    x, y, width, height, angle = map(float, box)
    upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return shapely.affinity.rotate(upright, angle, origin=(x, y), use_radians=True)


def shapely_iou(first, second):
    first, second = polygon(first), polygon(second)
    shared = shapely.intersection(first, second, grid_size=1e-9).area
    return shared / (first.area + second.area - shared)


def random_rotated(count, dtype=torch.float32):
    return torch.rand(count, 5, dtype=dtype) * torch.tensor([60, 60, 30, 30, 7]) + torch.tensor([0, 0, 2, 2, -3.5])


def random_horizontal(count):
    return ROTATED.hulls(random_rotated(count))


AWKWARD = {
    "identical": ([10, 10, 8, 4, 0.3], [10, 10, 8, 4, 0.3]),
    "identical upright": ([10, 10, 8, 4, 0], [10, 10, 8, 4, 0]),
    "same box, other convention": ([10, 10, 8, 4, 0.3], [10, 10, 4, 8, 0.3 - math.pi / 2]),
    "quarter turn": ([10, 10, 8, 4, 0], [10, 10, 8, 4, math.pi / 2]),
    "half turn": ([10, 10, 8, 4, 0.2], [10, 10, 8, 4, 0.2 + math.pi]),
    "touching sides": ([0, 0, 2, 2, 0], [2, 0, 2, 2, 0]),
    "touching top": ([0, 0, 2, 2, 0], [0, 2, 2, 2, 0]),
    "touching corners": ([0, 0, 2, 2, 0], [2, 2, 2, 2, 0]),
    "shared edge inside": ([0, 0, 4, 2, 0], [1, 0, 2, 2, 0]),
    "slivers": ([5, 5, 300, 0.01, 0.7], [5, 5, 300, 0.01, 0.7]),
    "crossing slivers": ([5, 5, 300, 0.05, 0.7], [5, 5, 300, 0.05, 0.7002]),
    "far from the origin": ([1e5, 1e5, 8, 4, 0.3], [1e5 + 1, 1e5, 8, 4, 0.5]),
    "apart": ([0, 0, 2, 2, 0.4], [50, 1, 2, 2, 1.0]),
}


@pytest.mark.parametrize("pair", AWKWARD.values(), ids=AWKWARD)
def test_awkward_rotated_boxes_match_shapely_with_finite_gradients(pair):
    boxes = torch.tensor(pair, dtype=torch.float32, requires_grad=True)
    iou = ROTATED.iou(boxes[0], boxes[1])
    assert iou.item() == pytest.approx(shapely_iou(*boxes.detach()), abs=1e-4)
    assert torch.autograd.grad(iou, boxes)[0].isfinite().all()


BOX = st.tuples(*[st.floats(0, 20)] * 2, *[st.floats(0.5, 30)] * 2, st.floats(-7, 7))


@given(BOX, BOX)
def test_rotated_iou_matches_shapely(first, second):
    iou = ROTATED.iou(torch.tensor(first, dtype=torch.float64), torch.tensor(second, dtype=torch.float64))
    assert iou.item() == pytest.approx(shapely_iou(first, second), abs=1e-5)


def test_rotated_iou_gradient_matches_finite_differences():
    first = random_rotated(20, torch.float64)
    second = first + torch.rand_like(first) * 3
    assert torch.autograd.gradcheck(ROTATED.iou, (first.requires_grad_(), second.requires_grad_()))


@pytest.mark.parametrize("box_type", [HORIZONTAL, ROTATED])
def test_boxes_without_area_overlap_nothing(box_type):
    boxes = torch.zeros(2, box_type.dims, requires_grad=True)
    iou = box_type.iou(boxes[0], boxes[1])
    assert iou == 0
    assert torch.autograd.grad(iou, boxes)[0].isfinite().all()


def test_horizontal_iou_and_nms_match_torchvision():
    boxes, scores, labels = random_horizontal(300), torch.rand(300), torch.randint(3, (300,))
    torch.testing.assert_close(HORIZONTAL.pairwise_iou(boxes, boxes), torchvision.ops.box_iou(boxes, boxes))
    expected = torchvision.ops.batched_nms(boxes, scores, labels, 0.3)
    assert HORIZONTAL.nms(boxes, scores, labels, 0.3).tolist() == expected.tolist()


def test_overlaps_finds_exactly_the_pairs_over_the_threshold():
    first, second = random_rotated(25), random_rotated(30)
    expected = [(i, j) for i in range(25) for j in range(30) if shapely_iou(first[i], second[j]) > 0.2]
    rows, columns, _ = ROTATED.overlaps(first, second, above=0.2)
    assert expected
    assert list(zip(rows.tolist(), columns.tolist(), strict=True)) == expected


def test_smallest_rectangle_matches_shapely():
    points = torch.rand(30, 4, 2, dtype=torch.float64) * 50
    for box, quad in zip(ROTATED.from_points(points), points, strict=True):
        cloud = shapely.MultiPoint(quad.tolist())
        assert polygon(box).area == pytest.approx(cloud.minimum_rotated_rectangle.area)
        assert polygon(box).buffer(1e-6).contains(cloud)


def test_mask_holds_the_pixels_whose_centres_shapely_finds_inside():
    boxes = random_rotated(4)
    grown = shapely.union_all([polygon(box * torch.tensor([1, 1, 1.5, 1.5, 1])) for box in boxes])
    y, x = torch.meshgrid(torch.arange(40) + 0.5, torch.arange(50) + 0.5, indexing="ij")
    assert ROTATED.mask(boxes, (40, 50), scale=1.5).tolist() == shapely.contains_xy(grown, x, y).tolist()


@pytest.mark.parametrize("box_type", [HORIZONTAL, ROTATED])
def test_no_boxes(box_type):
    none = torch.zeros(0, box_type.dims)
    assert box_type.pairwise_iou(none, torch.ones(2, box_type.dims)).shape == (0, 2)
    assert box_type.nms(none, torch.zeros(0), torch.zeros(0), 0.5).tolist() == []
    assert not box_type.mask(none, (3, 4)).any()
    assert box_type.from_points(torch.zeros(0, 4, 2)).shape == none.shape


def test_unknown_box_shape_is_named():
    with pytest.raises(InputError, match=r"\(2, 8\)"):
        box_type_of(torch.zeros(2, 8))
