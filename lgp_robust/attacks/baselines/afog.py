"""AFOG (Yahn et al., ICCV 2025): TOG with a learned map that multiplies the noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.attacks.baselines.sign import SignSearch
from lgp_robust.attacks.baselines.tog import TOGUntargeted
from lgp_robust.attacks.search import Search
from lgp_robust.structures import Objects
from lgp_robust.victims import Victim


@dataclass(frozen=True, kw_only=True)
class AFOG(TOGUntargeted):
    """Raises the training loss against the clean detections, learning where the noise matters.

    Attributes:
        attention_rate: The map's step along its standardised gradient.
    """

    name = "afog"

    attention_rate: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(not_negative=("attention_rate",))

    def search(self, victim: Victim, clean: Tensor, objects: Objects) -> Search:
        return _Attentive(self, victim, clean, objects).aimed_at_detections()


class _Attentive(SignSearch):
    settings: AFOG

    def __init__(self, settings: AFOG, victim: Victim, clean: Tensor, objects: Objects) -> None:
        super().__init__(settings, victim, clean, objects)
        self.noise, self.attention = self.change, torch.ones_like(clean)

    def begin_at(self, change: Tensor) -> None:
        self.change, self.noise = change, change.clone()

    def moved_along(self, gradient: Tensor) -> Tensor:
        for_map, for_noise = gradient * self.noise, gradient * self.attention
        spread, mean = torch.std_mean(for_map)
        self.attention -= self.settings.attention_rate * (for_map - mean) / spread.clamp(min=1e-30)
        # Whole levels, or under a PSNR budget the map would push much of the noise back under the rounding.
        assert self.settings.bound is not None
        most = math.ceil(self.settings.bound.rms)
        self.noise = self.noise.sub(for_noise.sign_(), alpha=self.length).clamp_(-most, most)
        return self.attention * self.noise
