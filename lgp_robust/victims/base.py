"""The Victim contract: all that an attack may know about a detector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from lgp_robust.boxes import HORIZONTAL, BoxType
from lgp_robust.errors import InputError
from lgp_robust.structures import Detections, Objects, Target, as_float, require_image, to_bytes
from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.checkpoint import write_checkpoint
from lgp_robust.victims.gradients import sound_norm_gradients
from lgp_robust.victims.rounding import unrounded

Resize = Literal["model", "none"]
Images = Sequence[Tensor] | Tensor
T = TypeVar("T")
PROPOSALS_KEPT = 4000


class Victim(nn.Module, ABC):
    """A detector under attack.

    Callers use ``candidates`` and ``detect``, with RGB ``[3, H, W]`` images in 0..1 at their original sizes.
    Subclasses write ``forward``, and ``infer`` if their framework has its own post-processing. Both get images
    of one size only, so no image's result depends on padding for another.

    Args:
        classes: The name of each label, in order.
        box_type: What ``forward`` and ``infer`` return.
        max_detections: The most that ``detect`` returns for an image, or None for no cap.
        resizes: Whether images are brought to a size of the detector's choosing.

    Attributes:
        min_score: The score that an attack must push a detection under for it to stop counting.
        best_class_only: Whether ``detect`` reports only each candidate's likeliest class.
        takes_unrounded: Whether the subclass's own ``infer`` also takes floating-point images in 0..1.
    """

    min_score: float = 0.05
    best_class_only: bool = False
    takes_unrounded: bool = False

    def __init__(
        self,
        classes: Sequence[str],
        box_type: BoxType = HORIZONTAL,
        max_detections: int | None = 100,
        resizes: bool = False,
    ) -> None:
        super().__init__()
        self.classes = tuple(classes)
        self.box_type = box_type
        self.max_detections = max_detections
        self.resizes = resizes

    def rank_only(self, best_class_only: bool) -> None:
        """Declare that detections have no score threshold, as in the DETRs, and are only ranked.

        A sigmoid head's hit stops counting once it ranks among the spare candidates. A softmax head names one
        class per candidate, so few compete, and a hit counts at almost any score.
        """
        self.best_class_only = best_class_only
        self.min_score = 1e-4 if best_class_only else 0.01

    @abstractmethod
    def forward(self, images: Tensor) -> list[Candidates]:
        """The raw predictions for each of ``[B, 3, H, W]`` images in 0..1, with gradients."""

    def infer(self, images: Tensor) -> list[Detections]:
        """The final detections for each of ``[B, 3, H, W]`` 8-bit images, at validation thresholds."""
        return [
            found.detections(score_threshold=self.min_score, iou_threshold=0.5, limit=self.max_detections or len(found))
            for found in self(as_float(images))
        ]

    def scores_unrounded(self) -> bool:
        """Whether ``infer`` takes floating-point images, as the default one does."""
        return self.takes_unrounded or type(self).infer is Victim.infer

    def trunk(self) -> Sequence[nn.Module]:
        """The costly submodules that are safe in channels-last memory and in bfloat16, for quicker gradients.

        Whatever they return is made contiguous float32 again. Leave out whatever predicts boxes, which
        bfloat16 would move by whole pixels.
        """
        return ()

    def configuration(self) -> object:
        """Whatever decides the detections besides the weights. Its ``repr`` enters a run's identity."""
        return None

    def candidates(self, images: Images) -> list[Candidates]:
        """Each image's raw predictions, differentiable where the images require gradients."""
        with self.evaluating(), sound_norm_gradients(self):
            return per_size(images, lambda stack, _: self(stack))

    def detect(self, images: Images, rounded: bool = True) -> list[Detections]:
        """Each image's final detections, as the detector gives them for that image saved as a file, or unrounded."""
        if not (rounded or self.scores_unrounded()):
            raise InputError(
                f"{type(self).__name__}'s infer takes only 8-bit images, so it cannot score unrounded ones"
            )
        with self.evaluating(), torch.no_grad(), unrounded(not rounded):
            return per_size(images, lambda stack, _: self.infer(to_bytes(stack) if rounded else stack))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode at full precision; afterwards each submodule has the mode it had.

        Inference mode is left even where no gradient is wanted: tensors that a model caches under it
        would break the next call that does want one.
        """
        training = [module for module in self.modules() if module.training]
        grad = torch.is_grad_enabled()
        try:
            # Flags rather than eval(), which some backbones override to freeze parameters.
            for module in training:
                module.training = False
            with (
                torch.inference_mode(False),
                torch.set_grad_enabled(grad),
                torch.autocast("cpu", enabled=False),
                torch.autocast("cuda", enabled=False),
            ):
                yield
        finally:
            for module in training:
                module.training = True


class TwoStageVictim(Victim):
    """A detector that scores and refines region proposals, and lets them be chosen."""

    @abstractmethod
    def propose(self, images: Tensor) -> list[Tensor]:
        """The first stage's ``[N, D]`` boxes for a stack: the victim's box type, in the images' pixels."""

    @abstractmethod
    def refine(self, images: Tensor, proposals: Sequence[Tensor]) -> list[Candidates]:
        """As ``forward``, skipping the first stage: exactly one candidate per given proposal, in order."""

    def proposals(self, images: Images) -> list[Tensor]:
        with self.evaluating(), torch.no_grad():
            return per_size(images, lambda stack, _: self.propose(stack))

    def candidates_for(self, images: Images, proposals: Sequence[Tensor]) -> list[Candidates]:
        with self.evaluating(), sound_norm_gradients(self):
            return per_size(images, lambda stack, rows: self.refine(stack, [proposals[row] for row in rows]))


class ProposingVictim(Victim):
    """A detector that offers its region proposal network's raw outputs."""

    @abstractmethod
    def proposal_candidates(self, images: Tensor) -> list[Candidates]:
        """For a stack, the best ``PROPOSALS_KEPT`` before NMS: horizontal, with objectness as their one class."""

    def first_stage(self, images: Images) -> list[Candidates]:
        with self.evaluating(), sound_norm_gradients(self):
            return per_size(images, lambda stack, _: self.proposal_candidates(stack))


@dataclass(frozen=True)
class Losses:
    """A framework's training losses, summed by what they are about."""

    classes: Tensor
    boxes: Tensor
    other: Tensor

    @property
    def total(self) -> Tensor:
        return self.classes + self.boxes + self.other


class TrainableVictim(Victim):
    """A detector that offers its framework's training losses."""

    @abstractmethod
    def training_losses(self, images: Tensor, targets: Sequence[Objects]) -> Losses:
        """The losses for a stack in 0..1, given objects in the images' pixels, none of them ignored."""

    def thaw(self) -> None:
        """Let the weights learn again, in a model that was frozen whole for inference."""
        self.requires_grad_(True)

    def backbone_parts(self) -> Sequence[nn.Module]:
        """What fine-tuning may train at another rate. By default, the first submodule named ``backbone``."""
        return [module for name, module in self.named_modules() if name.rpartition(".")[2] == "backbone"][:1]

    def save_weights(self, folder: Path) -> Path:
        """Write the weights in the framework's own format, and return the path.

        By default that is ``model.pth``, with the state dict of the ``model`` attribute, or else of the victim.
        """
        return write_checkpoint(folder / "model.pth", getattr(self, "model", self).state_dict())

    def loss(self, images: Images, targets: Sequence[Target]) -> Losses:
        """The training losses, averaged over images.

        Norms and dropout keep the mode they have, so the caller decides whether statistics move. Everything
        else is in training mode for the call, as heads give no losses otherwise.
        """
        objects = [Objects.parse(target).counted() for target in targets]

        def losses_of(stack: Tensor, rows: list[int]) -> list[Losses]:
            return [self.training_losses(stack, [objects[row] for row in rows])] * len(rows)

        idle = [module for module in self.modules() if not module.training and not _keeps_mode(module)]
        # Transformer blocks keep a rate and call the functional form, but may also need the mode for their losses.
        rates = [
            (module, name, rate)
            for module in idle
            for name, rate in vars(module).items()
            if "drop" in name and isinstance(rate, float)
        ]
        grad = torch.is_grad_enabled()
        try:
            for module in idle:
                module.training = True
            for module, name, _ in rates:
                vars(module)[name] = 0.0
            with torch.inference_mode(False), torch.set_grad_enabled(grad), sound_norm_gradients(self):
                each = per_size(images, losses_of)
        finally:
            for module in idle:
                module.training = False
            for module, name, rate in rates:
                vars(module)[name] = rate
        parts = torch.stack([torch.stack([one.classes, one.boxes, one.other]) for one in each])
        return Losses(*parts.mean(0))


def _keeps_mode(module: nn.Module) -> bool:
    """Whether training mode would make this module random or move its statistics."""
    return any(word in type(module).__name__ for word in ("Norm", "Drop", "StochasticDepth"))


def per_size(images: Images, run: Callable[[Tensor, list[int]], Sequence[T]]) -> list[T]:
    """Call ``run(stack, rows)`` on each group of equal-sized images, and return its results in input order."""
    groups: dict[torch.Size, list[int]] = {}
    for row, image in enumerate(images):
        require_image(image)
        groups.setdefault(image.shape, []).append(row)
    results: dict[int, T] = {}
    for rows in groups.values():
        outputs = run(torch.stack([images[row] for row in rows]).float(), rows)
        if len(outputs) != len(rows):
            raise InputError(f"the detector returned {len(outputs)} results for {len(rows)} images")
        results.update(zip(rows, outputs, strict=True))
    return [results[row] for row in range(len(results))]


def straight_through(real: Tensor, smooth: Tensor) -> Tensor:
    """The values of ``real`` with the gradient of ``smooth``.

    A framework's 8-bit resize differs from torch's by a level on many pixels, as much as a small budget, so
    candidates must see the real values.
    """
    return real + (smooth - smooth.detach())
