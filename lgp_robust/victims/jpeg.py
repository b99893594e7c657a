"""A detector behind JPEG compression."""

import io
from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from lgp_robust.structures import Detections, from_bytes, to_bytes
from lgp_robust.victims.base import Victim, straight_through
from lgp_robust.victims.candidates import Candidates


class JpegVictim(Victim):
    """Sees every image as Pillow saves it at this quality. The gradient passes through as if nothing happened."""

    def __init__(self, victim: Victim, quality: int) -> None:
        super().__init__(victim.classes, victim.box_type, victim.max_detections, victim.resizes)
        self.victim, self.quality = victim, quality
        self.min_score, self.best_class_only = victim.min_score, victim.best_class_only

    def forward(self, images: Tensor) -> list[Candidates]:
        return list(self.victim(straight_through(from_bytes(self._compressed(to_bytes(images))), images)))

    def infer(self, images: Tensor) -> list[Detections]:
        return self.victim.infer(self._compressed(images))

    def trunk(self) -> Sequence[nn.Module]:
        return self.victim.trunk()

    def configuration(self) -> object:
        return self.victim.configuration(), self.quality

    def _compressed(self, images: Tensor) -> Tensor:
        def once(image: Tensor) -> Tensor:
            to_pil_image(image.cpu()).save(buffer := io.BytesIO(), "JPEG", quality=self.quality)
            decoded: Tensor = pil_to_tensor(Image.open(buffer))
            return decoded

        return torch.stack([once(image) for image in images]).to(images.device)
