"""Robustness as a torchmetrics Metric, which runs an attack."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lgp_robust.attacks import Attack
from lgp_robust.errors import InputError
from lgp_robust.metrics.base import names_for
from lgp_robust.metrics.matching import Rule, rule_for
from lgp_robust.results.scoreboard import Scoreboard
from lgp_robust.structures import Objects, Sample, Target
from lgp_robust.victims import Victim
from lgp_robust.victims.base import Images


class Robustness(Scoreboard):
    """mAP50 under attack, against the victim's weights as they are at each update.

    ``compute`` gives that one figure, to log and checkpoint on, and ``summary`` all the results.

    Args:
        victim: The detector. It is not made a submodule, so its weights are not saved twice.
        attack: It needs a budget, without which two checkpoints' figures cannot be compared.
        threshold: As in ``RobustnessModule``, like the rest.
    """

    higher_is_better = True

    def __init__(
        self,
        victim: Victim,
        attack: Attack,
        *,
        threshold: float = 0.5,
        ap_rule: Rule | None = None,
        max_detections: int = 100,
    ) -> None:
        if not isinstance(attack, Attack) or attack.bound is None:
            raise InputError(f"expected an attack with a budget, such as LGPFast(budget='psnr:55'), not {attack!r:.60}")
        attack.check(victim)
        super().__init__(victim.classes, ap_rule or rule_for(victim.box_type), max_detections, threshold, None, None)
        self._victim = (victim,)
        self.attack: Attack = attack

    def update(self, images: Images, targets: Sequence[Target], names: Sequence[str] | None = None) -> None:  # type: ignore[override]
        """Images and targets are as an attack takes them. Without names, equal images count once, as DDP needs."""
        (victim,), unrounded = self._victim, self.attack.unrounded
        outcomes = self.attack.run(victim, images, targets)
        before = victim.detect(images)
        after = victim.detect([outcome.image for outcome in outcomes], rounded=not unrounded)
        rows = zip(images, targets, outcomes, names_for(targets, names), before, after, strict=True)
        for image, target, outcome, name, *found in rows:
            objects = Objects.parse(target).to(image.device)
            sample = Sample("", outcome.image, objects, clean=image.float(), cost=outcome.cost, unrounded=unrounded)
            record = self.measure(sample, *found)
            self.keep(name or record.digest, record)

    def compute(self) -> Tensor:  # type: ignore[override]
        """NaN where there was no object."""
        map50 = self.summary().adversarial.map50
        return torch.tensor(torch.nan if map50 is None else map50, device=self.device)
