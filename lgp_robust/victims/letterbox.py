"""Ultralytics' input frame: the image scaled to fit, and centred on grey."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.boxes import box_type_of
from lgp_robust.structures import from_bytes, to_bytes
from lgp_robust.victims.rounding import remainder

Size = tuple[int, int]  # height, width
_GREY = 114 / 255


@dataclass(frozen=True)
class Letterbox:
    """An image of size ``original`` is resized to ``scaled`` and put in the middle of ``canvas``."""

    original: Size
    scaled: Size
    canvas: Size

    @classmethod
    def native(cls, size: Size, stride: int) -> Self:
        return cls(size, size, rounded_up(size, stride))

    @classmethod
    def for_predict(cls, size: Size, limit: Size, stride: int) -> Self:
        """As ``yolo predict``: the least padding that the stride allows."""
        gain = min(limit[0] / size[0], limit[1] / size[1])
        height, width = (max(1, round(side * gain)) for side in size)
        return cls(size, (height, width), rounded_up((height, width), stride))

    @classmethod
    def for_val(cls, size: Size, limit: Size, stride: int) -> Self:
        """As ``yolo val batch=1``: sizes round up, and at least half a stride of padding is added."""
        longest, gain = max(limit), max(limit) / max(size)
        height, width = (min(longest, math.ceil(side * gain)) for side in size)
        rows, columns = (math.ceil(side / max(size) * longest / stride + 0.5) for side in size)
        return cls(size, (height, width), (rows * stride, columns * stride))

    def apply(self, images: Tensor) -> Tensor:
        """Images in 0..1 on the canvas: resized in 8 bits by OpenCV, with a smooth gradient."""
        if self.scaled != self.original:
            pixels = to_bytes(images)
            arrays = pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
            resized = torch.stack([torch.from_numpy(cv2.resize(array, self.scaled[::-1])) for array in arrays])
            real = from_bytes(resized.to(images.device).permute(0, 3, 1, 2).contiguous())
            if (lost := remainder(images, pixels)) is not None:
                real = real + F.interpolate(lost, self.scaled, mode="bilinear")
            images = real
        left, top = self._corner
        right, bottom = self.canvas[1] - self.scaled[1] - left, self.canvas[0] - self.scaled[0] - top
        return F.pad(images, (left, right, top, bottom), value=_GREY)

    def to_canvas(self, boxes: Tensor) -> Tensor:
        box_type = box_type_of(boxes)
        return box_type.translate(box_type.rescale(boxes, *self._gains), *self._corner)

    def to_image(self, boxes: Tensor) -> Tensor:
        """Boxes in the original's pixels. Horizontal ones are clipped to it, as Ultralytics clips them."""
        box_type = box_type_of(boxes)
        (left, top), (x, y), (height, width) = self._corner, self._gains, self.original
        boxes = box_type.rescale(box_type.translate(boxes, -left, -top), 1 / x, 1 / y)
        return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2)) if box_type.dims == 4 else boxes

    @property
    def _corner(self) -> tuple[int, int]:
        return (self.canvas[1] - self.scaled[1]) // 2, (self.canvas[0] - self.scaled[0]) // 2

    @property
    def _gains(self) -> tuple[float, float]:
        return self.scaled[1] / self.original[1], self.scaled[0] / self.original[0]


def rounded_up(size: Size, stride: int) -> Size:
    return size[0] + -size[0] % stride, size[1] + -size[1] % stride
