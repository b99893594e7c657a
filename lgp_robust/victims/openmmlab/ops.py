"""mmcv's operators in torch, where its own have no CPU kernel, crash, or give part of the gradient."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.boxes import HORIZONTAL, ROTATED


def roi_align(layer: Any, features: Tensor, rois: Tensor) -> Tensor:
    """What an ``RoIAlign`` or ``RoIAlignRotated`` layer gives, with a gradient for the boxes too."""
    boxes = rois[:, 1:]
    if boxes.shape[1] == HORIZONTAL.dims:
        centres, sizes, angles = HORIZONTAL.centres(boxes), HORIZONTAL.sizes(boxes), HORIZONTAL.angles(boxes)
    else:
        centres, sizes, angles = boxes[:, :2], boxes[:, 2:4], boxes[:, 4] * (1 if layer.clockwise else -1)
    centres, sizes = centres * layer.spatial_scale, sizes * layer.spatial_scale
    if layer.aligned:
        centres = centres - 0.5
    else:
        grown = sizes.clamp(min=1)
        # A horizontal box grows from its top left corner, a rotated one about its centre.
        centres, sizes = centres + (grown - sizes) / 2 * (boxes.shape[1] == HORIZONTAL.dims), grown
    boxes = torch.cat([centres, sizes, angles[:, None]], dim=1)
    return _pool(features, rois[:, 0].long(), boxes, layer.output_size, layer.sampling_ratio)


def rotation_invariant_roi_align(layer: Any, features: Tensor, rois: Tensor) -> Tensor:
    """What ReDet's ``RiRoIAlignRotated`` gives: pooled features whose orientations turn with the box."""
    scaled, angles = rois[:, 1:5] * layer.spatial_scale, rois[:, 5:]
    boxes = torch.cat([scaled[:, :2], scaled[:, 2:].clamp(min=1), angles if layer.clockwise else -angles], dim=1)
    bins = _pair(layer.out_size)
    count = layer.num_orientations
    pooled = _pool(features, rois[:, 0].long(), boxes, bins, layer.num_samples).unflatten(1, (-1, count))

    turns = angles * count / (2 * math.pi)
    share = (turns - turns.floor())[..., None]
    first = (torch.arange(count, device=rois.device) - turns.floor().long()) % count
    mixing = (1 - share) * F.one_hot(first, count) + share * F.one_hot((first + 1) % count, count)
    return torch.einsum("rop,rcphw->rcohw", mixing.to(pooled.dtype), pooled).flatten(1, 2).contiguous()


def _pool(features: Tensor, images: Tensor, boxes: Tensor, bins: tuple[int, int], samples: int) -> Tensor:
    """``[R, C, *bins]`` means of bilinear samples in ``[R, 5]`` boxes, given in the features' own cells.

    With ``samples`` at 0, each bin takes about one sample per cell that it covers.
    """
    channels, height, width = features.shape[1:]
    # Half precision would move the samples by whole cells.
    dtype = torch.promote_types(features.dtype, torch.float32)
    boxes = boxes.to(dtype)
    # With channels last, a bin is a weighted sum of table rows, which is what embedding_bag is tuned for.
    table = features.permute(0, 2, 3, 1).reshape(-1, channels).to(dtype).contiguous()
    if samples > 0:
        grids = images.new_full((len(boxes), 2), samples)
    else:
        grids = (boxes[:, 2:4] / boxes.new_tensor(bins[::-1])).ceil().long().clamp(min=0)
    kinds, kind_of, counts = grids.unique(dim=0, return_inverse=True, return_counts=True)
    order = kind_of.argsort(stable=True)

    cells, weights, lengths = [images[:0]], [table.new_zeros(0)], [images[:0]]
    for (across, down), rows in zip(kinds.tolist(), order.split(counts.tolist()), strict=False):
        x, y = _sample_points(boxes[rows], bins, across, down)
        (left, right, x_weights), (top, bottom, y_weights) = _neighbours(x, width), _neighbours(y, height)
        origins = (images[rows] * (height * width))[:, None, None]
        top, bottom = top * width + origins, bottom * width + origins
        cells.append(torch.stack([top + left, top + right, bottom + left, bottom + right], dim=2).flatten())
        corners = torch.stack([vertical * level for vertical in y_weights for level in x_weights], dim=2)
        weights.append(corners.flatten() / max(1, across * down))
        lengths.append(images.new_full((len(rows) * math.prod(bins),), 4 * across * down))
    sizes = torch.cat(lengths)
    pooled = F.embedding_bag(
        torch.cat(cells), table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=torch.cat(weights)
    ).view(len(boxes), *bins, channels)
    if len(kinds) > 1:
        pooled = pooled.index_select(0, order.argsort())
    return pooled.permute(0, 3, 1, 2).to(features.dtype).contiguous()


def _sample_points(boxes: Tensor, bins: tuple[int, int], across: int, down: int) -> tuple[Tensor, Tensor]:
    """x and y, each ``[R, bins, samples in a bin]``."""

    def spread(count: int, each: int) -> Tensor:
        steps = torch.arange(count * each, device=boxes.device)
        return ((steps + 0.5) / (count * each) - 0.5).view(count, each)

    shape = (math.prod(bins), across * down)
    u, v = torch.broadcast_tensors(spread(bins[1], across)[:, None], spread(bins[0], down)[:, None, :, None])
    u, v = u.reshape(shape), v.reshape(shape)
    x, y, width, height, angle = boxes.T[..., None, None]
    cos, sin = angle.cos(), angle.sin()
    return x + width * cos * u - height * sin * v, y + width * sin * u + height * cos * v


def _neighbours(points: Tensor, size: int) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """The cells either side of each point on one axis, and their weights: zero over a cell outside."""
    inside = (points >= -1) & (points <= size)
    points = points.clamp(0, size - 1)
    # The second clamp keeps a NaN box a NaN result, rather than an index out of range.
    low = points.long().clamp(0, size - 1)
    share = points - low
    return low, (low + 1).clamp(max=size - 1), ((1 - share) * inside, share * inside)


def deform_conv2d(
    features: Tensor,
    offsets: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    *groups: object,
) -> Tensor:
    """mmcv's function of this name, as sampling and then a 1x1 convolution. The shapes tell the groups."""
    batch, channels, *size = features.shape
    kernel, output = weight.shape[2:], offsets.shape[2:]
    # [images x offset groups, kernel y, kernel x, output y, output x], for y and then for x.
    shifts = offsets.reshape(-1, *kernel, 2, *output).unbind(3)
    grids = []
    for axis, (step, pad, gap) in enumerate(zip(*map(_pair, (stride, padding, dilation)), strict=True)):
        taps, starts = (torch.arange(shape[axis], device=features.device) for shape in (kernel, output))
        cells = taps.view(-1, *[1] * (3 - axis)) * gap + starts.view(-1, *[1] * (1 - axis)) * step - pad
        grids.append((2 * (cells + shifts[axis]) + 1) / size[axis] - 1)
    grid = torch.stack(grids[::-1], dim=-1).flatten(1, 3)
    samples = F.grid_sample(features.reshape(len(grid), -1, *size), grid, align_corners=False)
    pointwise = weight.flatten(1)[..., None, None]
    return F.conv2d(samples.view(batch, -1, *output), pointwise, groups=channels // weight.shape[1])


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def diff_iou_rotated_2d(first: Tensor, second: Tensor) -> Tensor:
    """mmcv's function of this name, which sorts vertices in a CUDA kernel."""
    return ROTATED.iou(first, second)
