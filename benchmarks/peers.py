"""What the attacks are measured against. Both call the Hugging Face model directly, at native size."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize

from lgp_robust.attacks.base import Attack, Perturbation
from lgp_robust.structures import Objects
from lgp_robust.victims import Victim


def _normalised(victim: Victim, images: Tensor) -> Tensor:
    return normalize(images, victim.processor.image_mean, victim.processor.image_std)


@dataclass(frozen=True, kw_only=True)
class Floor(Attack):
    """One bare float32 forward and backward pass of the model as loaded, for the image's gradient alone."""

    name = "floor"

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        with torch.enable_grad():
            pixels = (torch.stack(list(images)) / 255).requires_grad_()
            outputs = victim.model(_normalised(victim, pixels))
            (gradient,) = torch.autograd.grad(outputs.logits.sum() + outputs.pred_boxes.sum(), pixels)
        gradient.sum().item()  # waits for a GPU
        return [Perturbation(torch.zeros_like(image), passes=1) for image in images]


class _TrainingLoss(nn.Module):
    """The interface that ART's detector wrapper expects. It hides the model, which must stay in evaluation mode."""

    def __init__(self, victim: Victim) -> None:
        super().__init__()
        self.hidden = (victim,)

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        (victim,) = self.hidden
        frame = images.new_tensor([images.shape[3], images.shape[2]] * 2)
        labels = [
            {"class_labels": each["labels"], "boxes": box_convert(each["boxes"] / frame, "xyxy", "cxcywh")}
            for each in targets
        ]
        return {"loss": victim.model(_normalised(victim, images), labels=labels).loss}


@dataclass(frozen=True, kw_only=True)
class ArtPgd(Attack):
    """The Adversarial Robustness Toolbox's PGD on the training loss, with its sizes in grey levels."""

    name = "art-pgd"

    levels: float = 4
    step: float = 0.5
    steps: int = 20

    def perturb(self, victim: Victim, images: Sequence[Tensor], objects: Sequence[Objects]) -> list[Perturbation]:
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.object_detection import PyTorchObjectDetector

        detector = PyTorchObjectDetector(_TrainingLoss(victim), clip_values=(0, 255), attack_losses=("loss",))
        attack = ProjectedGradientDescent(
            detector, eps=self.levels, eps_step=self.step, max_iter=self.steps, verbose=False
        )
        results = []
        for image, each in zip(images, objects, strict=True):
            labels = [{"boxes": each.boxes.cpu().numpy(), "labels": each.labels.cpu().numpy()}]
            with torch.enable_grad():
                (adversarial,) = attack.generate(image[None].cpu().numpy(), labels)
            results.append(Perturbation(torch.from_numpy(adversarial).to(image) - image, self.steps))
        return results
