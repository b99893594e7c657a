import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.data.augmentation import Augmentation
from lgp_robust.structures import Objects


def painted(box_type, boxes, size):
    """Each box filled in its own channel, by Pillow, at four times the size."""
    channels = []
    for corners in box_type.corners(boxes).tolist():
        canvas = Image.new("L", (4 * size[1], 4 * size[0]))
        ImageDraw.Draw(canvas).polygon([(4 * x - 0.5, 4 * y - 0.5) for x, y in corners], 255)
        channels.append(torch.from_numpy(np.array(canvas.reduce(4))))
    return torch.stack(channels) if channels else torch.zeros(0, *size)


@given(
    seed=st.integers(0, 10**6),
    crop=st.sampled_from([None, 64, 200]),
    kind=st.sampled_from([(ROTATED, "any"), (ROTATED, "quarter"), (HORIZONTAL, "quarter"), (HORIZONTAL, "none")]),
)
def test_each_box_still_covers_its_objects_pixels(seed, crop, kind):
    box_type, turn = kind
    boxes = torch.tensor([[40, 30, 36, 14, 0.5], [95, 40, 30, 16, -1.1], [70, 70, 20, 24, math.pi / 2]])
    boxes = boxes if box_type is ROTATED else ROTATED.hulls(boxes)
    image, objects = Augmentation(crop, turn)(
        painted(box_type, boxes, (101, 130)), Objects.of(boxes, torch.arange(3)), np.random.default_rng(seed)
    )
    shown, expected = image.float(), painted(box_type, objects.boxes, image.shape[1:]).float()
    for label, mask in zip(objects.labels, expected, strict=True):
        assert shown[label].minimum(mask).sum() > 0.85 * shown[label].maximum(mask).sum()
    for label in {0, 1, 2} - set(objects.labels.tolist()):
        assert shown[label].sum() / 255 < 0.55 * box_type.areas(boxes)[label]


@pytest.mark.parametrize("seed", range(8))
def test_quarter_turns_and_mirrors_keep_the_exact_values(seed):
    image = torch.randint(256, (3, 31, 50), dtype=torch.uint8)
    nothing = Objects.of(torch.zeros(0), torch.zeros(0))
    moved, _ = Augmentation(turn="quarter")(image, nothing, np.random.default_rng(seed))
    assert any(torch.equal(moved, each.rot90(k, (1, 2))) for each in (image, image.flip(2)) for k in range(4))
