"""A victim for a TorchScript model that maps 640 x 640 RGB images to raw boxes and class logits."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.victims import Candidates, Victim


class MyDetector(Victim):
    def __init__(self, checkpoint: Path, classes: list[str], size: int = 640) -> None:
        super().__init__(classes, resizes=True)
        self.model = torch.jit.load(checkpoint, map_location="cpu").eval()
        self.size = size

    def forward(self, images: Tensor) -> list[Candidates]:
        height, width = images.shape[2:]
        boxes, logits = self.model(F.interpolate(images, (self.size, self.size), mode="bilinear"))
        boxes = self.box_type.rescale(boxes, width / self.size, height / self.size)
        return [Candidates(*each, "sigmoid") for each in zip(boxes, logits, strict=True)]
