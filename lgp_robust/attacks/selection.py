"""Choosing among (object, candidate) pairs without a loop over objects."""

import torch
from torch import Tensor


def top_per_group(groups: Tensor, values: Tensor, count: int | Tensor) -> Tensor:
    """Positions of the ``count`` largest values in each group. ``count`` may hold one number per group."""
    order = values.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    ordered = groups[order]
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(ordered, ordered)
    return order[ranks < (count if isinstance(count, int) else count[ordered])]


def max_per_group(groups: Tensor, values: Tensor, size: int, empty: float) -> Tensor:
    """``[size]``, the largest value in each group, and ``empty`` for groups that have none."""
    return values.new_full((size,), empty).scatter_reduce(0, groups, values, "amax", include_self=False)


def sum_per_group(groups: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).index_add(0, groups, values)
