"""What every attack shares: checked inputs, a model left as found, 8-bit results and the budget."""

import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import torch
from torch import Tensor

from lgp_robust.attacks.budget import Budget
from lgp_robust.attacks.region import Region
from lgp_robust.errors import AttackError, InputError
from lgp_robust.structures import Cost, Objects, Target, from_bytes, require_image, to_bytes
from lgp_robust.victims import Victim
from lgp_robust.victims.base import Images
from lgp_robust.victims.rounding import unrounded


class Perturbation(NamedTuple):
    """An attack's answer for one image: the ``[3, H, W]`` change in grey levels, and the work it took."""

    change: Tensor
    passes: int = 0
    targets: int = 0
    improving: bool = False


class Outcome(NamedTuple):
    """An adversarial image (0..1, on the 8-bit grid) and what it cost."""

    image: Tensor
    cost: Cost


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """An attack's settings. Subclasses write only ``perturb``.

    Attributes:
        budget: A hard bound on each image's change, such as ``"linf:2"`` or ``"psnr:45"``.
        seed: For attacks that draw random numbers. Each image's stream also depends on its pixels.
        region: Where the image may change: ``objects[:SCALE]``, ``background[:SCALE]`` or ``box:X1,Y1,X2,Y2``.
        unrounded: Leave images unrounded, as the paper does. No file can hold those.
    """

    name: ClassVar[str]
    # Raised whenever the same settings would give other images, as it is part of a run's identity.
    version: ClassVar[int] = 1
    # Whether it aims at the objects that it is given alone, so that they can be chosen.
    object_wise: ClassVar[bool] = False
    needs_budget: ClassVar[bool] = False

    budget: Budget | str | None = None
    seed: int = 0
    region: str | None = None
    unrounded: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.budget, str):
            object.__setattr__(self, "budget", Budget.parse(self.budget))
        if self.needs_budget and self.budget is None:
            raise InputError(f"the {self.name} attack needs a budget, such as --budget linf:8")
        if self.region is not None:
            Region.parse(self.region)
        for field in fields(self):
            if get_origin(field.type) is Literal and (value := getattr(self, field.name)) not in get_args(field.type):
                raise InputError(f"{field.name} is one of {get_args(field.type)}, not {value!r}")

    def refusal(self, victim: Victim) -> str | None:
        """Why the attack cannot apply to this detector, if so."""
        return None

    def check(self, victim: Victim) -> None:
        if not isinstance(victim, Victim):
            raise InputError(f"attacks take a Victim, not {type(victim).__name__}: use load_victim(model)")
        if reason := self.refusal(victim):
            raise InputError(f"{self.name} does not apply to this detector: {reason}")

    @abstractmethod
    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        """Attack ``[3, H, W]`` images given in whole grey levels (0..255), each with at least one object."""

    def perturb_from(
        self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects], changes: Sequence[Tensor]
    ) -> list[Perturbation]:
        """As ``perturb``, going on from earlier changes that are within the budget."""
        raise InputError(f"{self.name} cannot go on from images made earlier")

    def __call__(self, victim: Victim, images: Images, targets: Sequence[Target]) -> list[Tensor]:
        """Adversarial versions of RGB ``[3, H, W]`` images in 0..1, rounded to 8 bits.

        Each target holds ``boxes`` in pixels and ``labels`` that index ``victim.classes``.
        """
        return [outcome.image for outcome in self.run(victim, images, targets)]

    def run(
        self, victim: Victim, images: Images, targets: Sequence[Target], starts: Images | None = None
    ) -> list[Outcome]:
        """As calling the attack, with each image's cost.

        ``starts`` are adversarial versions of the images to go on from. The budget covers both changes together.
        """
        self.check(victim)
        if len(images) != len(targets):
            raise InputError(f"got {len(images)} images and {len(targets)} targets")
        start = time.perf_counter()
        with victim.evaluating(), _frozen(victim), torch.no_grad(), unrounded(self.unrounded):
            # Both make new tensors, so that none comes from inference mode.
            levels = [_in_levels(image, self.unrounded) for image in images]
            objects = [_attackable(target, victim, image) for target, image in zip(targets, levels, strict=True)]
            rows = [row for row, each in enumerate(objects) if len(each)]
            given = victim, [levels[row] for row in rows], [objects[row] for row in rows]
            if not rows:
                answers = []
            elif starts is None:
                answers = self.perturb(*given)
            else:
                begun = [self.applied(levels[row], objects[row], starts[row] * 255 - levels[row]) for row in rows]
                answers = self.perturb_from(*given, list(map(torch.sub, begun, given[1])))
            found = dict(zip(rows, answers, strict=True))
            for row, answer in found.items():
                levels[row] = self.applied(levels[row], objects[row], answer.change)
            results = [from_bytes(image) for image in levels]
        if not all(answer.change.isfinite().all() for answer in answers):
            raise AttackError(f"the {self.name} attack produced a perturbation that is not finite")

        per_pass = (time.perf_counter() - start) / max(1, sum(max(1, answer.passes) for answer in answers))
        costs = {
            row: Cost(per_pass * max(1, each.passes), each.passes, each.targets, each.improving)
            for row, each in found.items()
        }
        return [Outcome(image, costs.get(row, Cost())) for row, image in enumerate(results)]

    @property
    def bound(self) -> Budget | None:
        """The budget, parsed."""
        assert not isinstance(self.budget, str)
        return self.budget

    def feasible(self, clean: Tensor, change: Tensor) -> Tensor:
        """The change, in levels, cut to the valid range and to the budget. Not yet rounded."""
        change = (clean + change).clamp_(0, 255).sub_(clean)
        return change if self.bound is None else self.bound.project(change, rounded=not self.unrounded)

    def applied(self, clean: Tensor, objects: Objects, change: Tensor) -> Tensor:
        """The image, in levels, that a change leads to. The one place where a budget and a region are enforced."""
        allowed = self.allowed(clean, objects)
        change = self.feasible(clean, change if allowed is None else change * allowed)
        return (clean + (change if self.unrounded else change.round())).clamp_(0, 255)

    def allowed(self, clean: Tensor, objects: Objects) -> Tensor | None:
        """``[H, W]``, true on the pixels that may change; None where all may."""
        if self.region is None:
            return None
        mask = Region.parse(self.region).mask(clean, objects)
        if not mask.any():
            raise AttackError(f"the region {self.region} holds no pixel of this image")
        return mask

    def generator(self, clean: Tensor) -> torch.Generator:
        """Random numbers on the CPU that depend on the seed and the image alone."""
        pixels = clean.to("cpu", torch.uint8).contiguous().numpy()
        return torch.Generator().manual_seed(zlib.crc32(pixels.data, self.seed % 2**32))

    def settings(self) -> dict[str, Any]:
        """Every option, as plain values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"budget": None if self.bound is None else str(self.bound)}

    def described(self) -> dict[str, Any]:
        """The attack as a run's settings hold it: its own options under ``attack``, beside those that all share."""
        own = self.settings()
        shared = {field.name: own.pop(field.name) for field in fields(Attack)}
        kind = type(self)
        ours = kind.__module__.startswith(f"{__package__}.")
        return {"attack": {"name": self.name if ours else f"{kind.__module__}.{kind.__qualname__}", **own}, **shared}

    def require(self, *, positive: Sequence[str] = (), not_negative: Sequence[str] = ()) -> None:
        """Refuse settings under which the attack would do nothing, or the opposite of its job."""
        for name in (*positive, *not_negative):
            value = getattr(self, name)
            if value is not None and not (0 < value < float("inf") or (value == 0 and name in not_negative)):
                rule = "over 0" if name in positive else "0 or more"
                raise InputError(f"the {self.name} attack's {name} must be {rule}, not {value}")


def _in_levels(image: Tensor, as_it_is: bool) -> Tensor:
    require_image(image)
    low, high = image.aminmax()
    if not (low > -1e-3 and high < 1 + 1e-3):
        raise InputError(f"images must lie in 0..1, without normalisation, but one spans {low:.3g} to {high:.3g}")
    return (image.detach().float() * 255).clamp_(0, 255) if as_it_is else to_bytes(image.float()).float()


def _attackable(target: Target, victim: Victim, image: Tensor) -> Objects:
    objects = Objects.parse(target).to(image.device).counted()
    if not len(objects):
        return objects
    if objects.box_type is not victim.box_type:
        raise InputError(f"the victim predicts {victim.box_type} boxes, but the targets are {objects.box_type}")
    if objects.labels.min() < 0 or objects.labels.max() >= len(victim.classes):
        raise InputError(
            f"labels must index the victim's {len(victim.classes)} classes, "
            f"but run from {objects.labels.min()} to {objects.labels.max()}"
        )
    # Boxes in another format would aim the attack at nothing, and the model would look safe.
    if not objects.boxes.isfinite().all() or (objects.box_type.sizes(objects.boxes) < 0).any():
        raise InputError("some target boxes end before they start; give (x1, y1, x2, y2), not (x, y, width, height)")
    if objects.box_type.centres(objects.boxes).max() < 1 and objects.box_type.sizes(objects.boxes).max() <= 1:
        raise InputError("the target boxes look normalised to 0..1; give them in pixels")
    return objects[objects.box_type.areas(objects.boxes) > 0]


@contextmanager
def _frozen(victim: Victim) -> Iterator[None]:
    """Without gradients for the weights, which saves their memory and, in custom ops, their time."""
    learning = [parameter for parameter in victim.parameters() if parameter.requires_grad]
    try:
        for parameter in learning:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)
