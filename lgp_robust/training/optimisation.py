"""Which weights learn, and how fast."""

import math
from dataclasses import dataclass

import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lgp_robust.victims import TrainableVictim

_WARM_UP = 0.05


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    """AdamW, with a linear warm-up and a cosine over ``steps`` weight steps. ``Recipe`` describes the rest."""

    steps: int
    learning_rate: float
    backbone_rate: float = 1.0
    weight_decay: float = 0.0
    freeze_norms: bool = True
    unfreeze_backbone: bool = False

    def prepare(self, victim: TrainableVictim) -> None:
        """Set the modes and flags for training. The framework's own come first."""
        if not any(parameter.requires_grad for parameter in victim.parameters()):
            victim.thaw()
        victim.train()
        for part in victim.backbone_parts():
            if self.unfreeze_backbone or not self.backbone_rate:
                part.requires_grad_(bool(self.backbone_rate))
        for module in victim.modules():
            if self.freeze_norms and isinstance(module, _BatchNorm):
                module.eval().requires_grad_(False)

    def optimizer(self, victim: TrainableVictim) -> OptimizerLRSchedulerConfig:
        in_backbone = {parameter for part in victim.backbone_parts() for parameter in part.parameters()}
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in victim.parameters():
            if parameter.requires_grad:
                rate = self.learning_rate * (self.backbone_rate if parameter in in_backbone else 1)
                groups.setdefault((rate, self.weight_decay * (parameter.ndim > 1)), []).append(parameter)
        optimizer = torch.optim.AdamW(
            [{"params": each, "lr": rate, "weight_decay": decay} for (rate, decay), each in groups.items()]
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._share(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _share(self, step: int) -> float:
        rising = min(1, (step + 1) / (_WARM_UP * self.steps))
        return rising * (1 + math.cos(math.pi * min(1, step / self.steps))) / 2
