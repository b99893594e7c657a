"""All that is kept of an image once it has been attacked and run through the detector."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any, Self

from torch import Tensor

from lgp_robust.metrics.quality import Distortion
from lgp_robust.structures import Cost, Detections, Objects


@dataclass(frozen=True)
class Scored:
    """Every figure of a run can be worked out from these. Tensors are on the CPU.

    Attributes:
        digest: Of the clean pixels, and of the labels unless they are the model's.
        model_labelled: Whether confident clean detections stand in for labels.
        chosen: Which objects were attacked, where that was not all.
        features: ``[2, D]`` Inception features of the clean and the attacked image, for FID.
        pictures: For the report's gallery.
    """

    objects: Objects
    clean: Detections
    adversarial: Detections
    distortion: Distortion
    cost: Cost
    digest: str
    model_labelled: bool = False
    chosen: Tensor | None = None
    features: Tensor | None = None
    pictures: dict[str, Any] | None = None

    def plain(self) -> dict[str, Any]:
        """Tensors and built-in values only, which load without running code."""
        return asdict(self)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        kinds: dict[str, type] = {"objects": Objects, "distortion": Distortion, "cost": Cost}
        kinds |= dict.fromkeys(("clean", "adversarial"), Detections)
        return cls(**values | {name: kind(**values[name]) for name, kind in kinds.items()})


# What became of an image: its record, or why it has none.
Record = Scored | str


def digest_of(pixels: "hashlib._Hash", labels: Objects | None) -> str:
    """An image's digest, from ``hashed_pixels`` and the labels that the data gives it."""
    digest = pixels.copy()
    for part in () if labels is None else vars(labels).values():
        digest.update(part.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
