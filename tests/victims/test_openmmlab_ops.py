"""The torch operators against mmcv's own kernels, wherever those run."""

import math

import pytest
import torch

pytest.importorskip("mmdet")
import mmcv.ops

from lgp_robust.victims.openmmlab import ops
from tests.zoo.openmmlab_support.cases import riroi_align_on_cpu


def rois_for(layer, count=40):
    """Of every size from a sliver to more than the map, many of them partly outside it."""
    images = torch.randint(2, (count, 1)).float()
    centres, sizes = torch.rand(count, 2) * 70 - 5, torch.rand(count, 2) ** 3 * 90
    if isinstance(layer, mmcv.ops.RoIAlign):
        return torch.cat([images, centres - sizes / 2, centres + sizes / 2], dim=1)
    return torch.cat([images, centres, sizes, (torch.rand(count, 1) * 2 - 1) * math.pi], dim=1)


ALIGNS = [
    *(mmcv.ops.RoIAlign((3, 4), 0.25, ratio, aligned=aligned) for ratio in (0, 2) for aligned in (True, False)),
    mmcv.ops.RoIAlignRotated((3, 4), 0.25, 2, clockwise=True),
    mmcv.ops.RoIAlignRotated((3, 4), 0.25, 0, aligned=False, clockwise=False),
]


def assert_same_values_and_gradients(ours, theirs, features):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    weights = torch.randn_like(ours)
    gradients = (torch.autograd.grad(each, features, weights)[0] for each in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("layer", ALIGNS, ids=repr)
def test_roi_align_equals_mmcvs(layer):
    features, rois = torch.randn(2, 5, 13, 16, requires_grad=True), rois_for(layer)
    assert_same_values_and_gradients(ops.roi_align(layer, features, rois), layer(features, rois), features)


@pytest.mark.parametrize("layer", [ALIGNS[2], ALIGNS[4]], ids=repr)
def test_roi_align_gives_the_boxes_the_slope_of_mmcvs_output(layer):
    features = torch.randn(1, 2, 13, 16)
    box = [11.3, 9.1, 41.7, 37.9] if isinstance(layer, mmcv.ops.RoIAlign) else [30.3, 25.1, 21.7, 17.9, 0.4]
    rois = torch.tensor([[0, *box]], requires_grad=True)
    (gradient,) = torch.autograd.grad(ops.roi_align(layer, features, rois).sum(), rois)
    for column, step in list(enumerate(torch.eye(rois.shape[1]).double() * 1e-5))[1:]:
        up, down = (layer(features.double(), rois.detach().double() + each).sum() for each in (step, -step))
        assert gradient[0, column].item() == pytest.approx((up - down).item() / 2e-5, abs=1e-3)


def test_roi_align_takes_no_boxes_and_empty_boxes():
    features, layer = torch.randn(1, 5, 8, 8), ALIGNS[0]
    assert ops.roi_align(layer, features, torch.zeros(0, 5)).shape == (0, 5, 3, 4)
    rois = torch.tensor([[0.0, 9, 9, 9, 20], [0, 2, 2, 20, 20]])
    torch.testing.assert_close(ops.roi_align(layer, features, rois), layer(features, rois))


@pytest.mark.parametrize("clockwise", [True, False])
def test_rotation_invariant_roi_align_equals_its_definition(clockwise):
    layer = mmcv.ops.RiRoIAlignRotated(3, 0.25, 2, 8, clockwise)
    features, rois = torch.randn(2, 16, 13, 16, requires_grad=True), rois_for(layer)
    ours = ops.rotation_invariant_roi_align(layer, features, rois)
    assert_same_values_and_gradients(ours, riroi_align_on_cpu(layer, features, rois), features)


@pytest.mark.parametrize(("groups", "deform_groups"), [(1, 1), (2, 2)])
def test_deformable_convolution_equals_mmcvs(groups, deform_groups):
    features, weight = torch.randn(2, 4, 9, 11), torch.randn(6, 4 // groups, 3, 3)
    offsets = 2 * torch.randn(2, 18 * deform_groups, 5, 6)
    arguments = features, offsets, weight, (2, 2), (3, 3), (3, 3), groups, deform_groups
    torch.testing.assert_close(ops.deform_conv2d(*arguments), mmcv.ops.deform_conv2d(*arguments), atol=1e-4, rtol=0)
