"""PGD (Madry et al.) on a framework's own training losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from lgp_robust.attacks.base import Perturbation
from lgp_robust.attacks.baselines.sign import SignAttack, SignSearch
from lgp_robust.attacks.search import Search
from lgp_robust.structures import Objects
from lgp_robust.victims import Losses, TrainableVictim, Victim
from lgp_robust.victims.tiled import TiledVictim


@dataclass(frozen=True, kw_only=True)
class PGD(SignAttack):
    """Raises the whole training loss against the labels."""

    name = "pgd"
    term: ClassVar[str] = "total"

    def refusal(self, victim: Victim) -> str | None:
        if isinstance(victim, TrainableVictim):
            return None
        hint = "; --tile 0 runs scenes whole" * isinstance(victim, TiledVictim)
        return f"it needs the training loss, and a {type(victim).__name__} has none{hint}"

    def losses(self, victim: Victim, images: Mapping[Search, Tensor]) -> dict[Search, Tensor]:
        first = next(iter(images))
        assert isinstance(first, SignSearch)
        for search in images:
            search.passes += 1
        losses = _seeded_losses(victim, list(images.values()), [each.objects for each in images], first.generator)
        return dict.fromkeys(images, -getattr(losses, self.term))


@dataclass(frozen=True, kw_only=True)
class PGDClass(PGD):
    """Raises the classification loss alone."""

    name = "pgd-cls"
    term = "classes"


@dataclass(frozen=True, kw_only=True)
class PGDBox(PGD):
    """Raises the box regression loss alone."""

    name = "pgd-reg"
    term = "boxes"


@dataclass(frozen=True, kw_only=True)
class MTD(PGD):
    """Whichever of ``pgd-cls`` and ``pgd-reg`` gives an image the larger total loss (Zhang and Wang)."""

    name = "mtd"

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        return self._worse(victim, images, objects, [each.perturb(victim, images, objects) for each in self._rivals()])

    def perturb_from(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], changes: Sequence[Tensor]
    ) -> list[Perturbation]:
        rivals = [each.perturb_from(victim, images, objects, changes) for each in self._rivals()]
        return self._worse(victim, images, objects, rivals)

    def _rivals(self) -> list[PGD]:
        return [kind(**self.settings()) for kind in (PGDClass, PGDBox)]

    def _worse(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], rivals: list[list[Perturbation]]
    ) -> list[Perturbation]:
        answers = []
        for image, each, *pair in zip(images, objects, *rivals, strict=True):
            attacked = [self.applied(image, each, answer.change) / 255 for answer in pair]
            totals = [float(_seeded_losses(victim, [one], [each], self.generator(image)).total) for one in attacked]
            passes = sum(answer.passes + 1 for answer in pair)
            answers.append(pair[totals.index(max(totals))]._replace(passes=passes))
        return answers


def _seeded_losses(
    victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], generator: torch.Generator
) -> Losses:
    """Losses sample their anchors and proposals from the global generators, which are left as they were."""
    assert isinstance(victim, TrainableVictim)
    device, seed = images[0].device, int(torch.randint(2**62, (), generator=generator))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        return victim.loss(images, objects)
