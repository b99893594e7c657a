"""The last steps of every labelled format: corners to boxes, and the check on boxes that make no sense."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from lgp_robust.boxes import HORIZONTAL, ROTATED, BoxType
from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.data.files import counted
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects

# Fitting a rectangle to corners on one line leaves a width of rounding error.
_NO_WIDTH = 1e-6
# Labelling tools round, and count pixels from 0 or from 1.
_EDGE_SLACK = 1.0


def with_quadrilaterals(
    record: Record, corners: Sequence[Sequence[float]], labels: Sequence[int], ignored: Sequence[bool]
) -> Record:
    """The record with the smallest rectangle around each row of ``x1, y1 ... x4, y4`` as its objects."""
    points = torch.tensor(corners, dtype=torch.float64).view(-1, 4, 2)
    objects = Objects.of(ROTATED.from_points(points), torch.tensor(labels), torch.tensor(ignored))
    return replace(record, objects=objects, hulls=HORIZONTAL.from_points(points).float())


def labelled_dataset(
    source: Path,
    format: str,
    classes: Sequence[str],
    box_type: BoxType,
    records: Sequence[Record],
    notes: Sequence[str] = (),
) -> Dataset:
    """The records in the order of their names, without the boxes that have no area."""
    records = sorted(records, key=lambda record: record.name)
    each = [record.objects.boxes for record in records if record.objects is not None]
    counts = [len(boxes) for boxes in each]
    if not sum(counts):
        raise InputError(
            f"{source} labels no objects in its {len(records)} images, so there is no mAP to measure. "
            "If this is an unlabelled test split, give --data a folder that holds its images alone."
        )
    boxes = torch.cat(each)
    if not boxes.isfinite().all():
        raise InputError(f"{source}: some coordinates are too large to be pixels")
    solid = (box_type.sizes(boxes) > _NO_WIDTH).all(1)
    if not solid.any():
        raise InputError(f"{source}: none of its {len(boxes)} boxes has an area")

    limits = torch.tensor([record.size[::-1] for record in records]).repeat_interleave(torch.tensor(counts), 0)
    starts, ends = box_type.hulls(boxes).split(2, dim=1)
    judged = solid & (limits > 0).all(1)
    if judged.any() and ends[judged].max() <= 1 + _EDGE_SLACK / 2:
        raise InputError(f"{source}: the boxes look normalised to 0..1, but {format} labels are in pixels")
    outside = judged & ((ends <= 0) | (starts >= limits)).any(1)
    crossing = judged & ~outside & ((starts < -_EDGE_SLACK) | (ends > limits + _EDGE_SLACK)).any(1)
    return Dataset(
        format,
        tuple(classes),
        box_type,
        tuple(
            record if rows.all() else record.keeping(rows)
            for record, rows in zip(records, solid.split(counts), strict=True)
        ),
        notes=(
            *notes,
            *counted(int((~solid).sum()), "boxes without area, dropped"),
            *counted(int(crossing.sum()), "boxes that cross their image's edge, kept unclipped"),
            *counted(int(outside.sum()), "boxes wholly outside their image, kept and so always missed"),
        ),
        scored=tuple(range(len(classes))),
    )
