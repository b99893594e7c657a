"""Does a victim keep the contract? Each check returns what is wrong, or None."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lgp_robust.structures import from_bytes, to_bytes
from lgp_robust.victims.base import TwoStageVictim, Victim
from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.quick import QuickPasses

_BOX_TOLERANCE = 0.1  # pixels
_SCORE_TOLERANCE = 1e-3
_LEAST_AGREEMENT = 0.5
# A step cannot be under one grey level, so it is made small by moving only a share of the pixels.
_SHARES_OF_PIXELS = (1e-3, 1e-2, 1e-4, 1e-1, 1.0)
_FEW_PIXELS = 4  # a trained network may be linear over no more, however large the image
_TINY_STEPS = (1 / 16, 1 / 128, 0.4)  # grey levels
_RANDOM_STEPS = 8
_FLOAT_NOISE = 1e-4  # in log-odds


@dataclass(frozen=True)
class Finding:
    """One clause of the contract, and how the victim breaks it, if it does."""

    clause: str
    problem: str | None


def check_victim(victim: Victim, image: Tensor) -> list[Finding]:
    """Test every clause of the contract on one ``[3, H, W]`` image in which the victim detects something."""
    image = from_bytes(to_bytes(image))
    before = _state(victim)
    findings = []
    for clause, check in CHECKS.items():
        try:
            findings.append(Finding(clause, check(victim, image)))
        except Exception as error:  # noqa: BLE001 - whatever the user's code raises is the finding
            findings.append(Finding(clause, f"{type(error).__name__}: {error}"))
    changed = [name for name, value in _state(victim).items() if not _same(value, before.get(name))]
    problem = f"running the detector changed {', '.join(changed[:3])}" if changed else None
    return [*findings, Finding("the model is left as found", problem)]


def clearest(victim: Victim, images: Sequence[Tensor]) -> Tensor:
    """The image with the most confident detection, on which the checks say most."""
    try:
        scores = [max(victim.detect([image])[0].scores.tolist(), default=0.0) for image in images]
    except Exception:  # noqa: BLE001 - the checks meet the same error, and report it
        return images[0]
    return images[scores.index(max(scores))]


def _shapes(victim: Victim, image: Tensor) -> str | None:
    with torch.no_grad():
        (found,) = victim.candidates([image])
    if not isinstance(found, Candidates):
        return f"forward must return one Candidates per image, not {type(found).__name__}"
    if found.class_count != len(victim.classes):
        return (
            f"{len(victim.classes)} classes are named, but the logits score {found.class_count} "
            "(a softmax head has one more column, last, for background; a sigmoid head has none)"
        )
    if found.box_type is not victim.box_type:
        return f"box_type is {victim.box_type}, but the candidates are {found.box_type}"
    if not len(found) or not found.boxes.isfinite().all() or found.logits.isnan().any():
        return "there are no candidates, or some are NaN or infinite"
    if (found.box_type.hulls(found.boxes).abs() <= 2).float().mean() >= 0.9:
        return "the boxes look normalised to 0..1; they must be in the image's own pixels"
    if (found.box_type.sizes(found.boxes) < 0).any(-1).float().mean() > 0.25:
        return "many boxes end before they start; they must be (x1, y1, x2, y2), not centre and size"
    if found.logits.min() >= 0 and found.logits.max() <= 1:
        return "the logits all lie in 0..1, like probabilities; pass those to Candidates.from_scores"
    return None


def _repeatable(victim: Victim, image: Tensor) -> str | None:
    first, second = victim.detect([image])[0], victim.detect([image])[0]
    if len(first) != len(second) or not torch.allclose(first.scores, second.scores, atol=1e-5):
        return "two calls on one image differ; look for dropout or augmentation that ignores evaluation mode"
    return None


def _contains_detections(victim: Victim, image: Tensor) -> str | None:
    (final,) = victim.detect([image])
    if not len(final):
        return "nothing is detected in this image, so there is nothing to compare; check with one of your own"
    with torch.no_grad():
        (found,) = victim.candidates([image])
    missing = 0
    for box, score, label in zip(final.boxes, final.scores, final.labels, strict=True):
        alike = found[(found.scores[:, label] - score).abs() <= _SCORE_TOLERANCE]
        boxes = alike.boxes_of(label.expand(len(alike)))
        # Frameworks clip their final boxes to the image, and turn rotated ones into a standard range.
        limit = image.new_tensor([image.shape[2], image.shape[1]])
        theirs, ours = (victim.box_type.corners(each).clamp(min=0).minimum(limit) for each in (box, boxes))
        gaps = (ours[:, :, None] - theirs).abs().amax(-1)
        missing += not (gaps.amin(1).maximum(gaps.amin(2)).amax(1) <= _BOX_TOLERANCE).any()
    if missing:
        return (
            f"{missing} of {len(final)} final detections have no candidate with the same box and score, so "
            "the attack would aim at something other than what is scored; compare preprocessing, colour "
            "order, box scale and score factors between forward and infer"
        )
    return None


def _reaches_pixels(output: Callable[[Candidates], Tensor], what: str) -> Callable[[Victim, Tensor], str | None]:
    def check(victim: Victim, image: Tensor) -> str | None:
        gradient = _gradient(image, lambda pixels: output(victim.candidates([pixels])[0]))
        if gradient is None:
            return f"the {what} have no gradient; look for detach(), no_grad, NumPy or an integer cast"
        if not gradient.isfinite().all() or not gradient.any():
            return f"the gradient of the {what} is zero everywhere, or not finite"
        return None

    return check


def _finite_differences(victim: Victim, image: Tensor) -> str | None:
    # Proposals are chosen by thresholds and NMS, which no gradient sees, so they are held still.
    proposals = victim.proposals([image]) if isinstance(victim, TwoStageVictim) else []

    def objectness(pixels: Tensor) -> Tensor:
        if isinstance(victim, TwoStageVictim):
            return victim.candidates_for([pixels], proposals)[0].log_odds.double().logsumexp(0)
        return victim.candidates([pixels])[0].log_odds.double().logsumexp(0)

    gradient = _gradient(image, objectness)
    if gradient is None or not gradient.any():
        return "there is no gradient to compare"

    @torch.no_grad()
    def changes(step: Tensor) -> Tensor:
        up, down = (image + step).clamp(0, 1), (image - step).clamp(0, 1)
        return torch.stack([objectness(up) - objectness(down), (gradient * (up - down)).sum().double()])

    if problem := _along_gradient(changes, gradient) or _across_gradient(changes, gradient):
        return f"{problem}; part of the model is cut off from the gradient, or masks it"
    return None


def _along_gradient(changes: Callable[[Tensor], Tensor], gradient: Tensor) -> str | None:
    """Is the gradient of the right size? ``changes`` gives a step's measured and predicted effect."""
    order = gradient.abs().flatten().argsort(descending=True)
    ratios = []
    for count in [*(max(1, round(share * len(order))) for share in _SHARES_OF_PIXELS), _FEW_PIXELS]:
        step = torch.zeros_like(gradient).flatten().index_fill_(0, order[:count], 1 / 255).view_as(gradient)
        measured, predicted = changes(step * gradient.sign())
        ratios.append(float(measured / predicted))
        if 0.67 <= ratios[-1] <= 1.5:
            return None
    return f"the scores change {min(ratios):.2g} to {max(ratios):.2g} times as much as their gradient predicts"


def _across_gradient(changes: Callable[[Tensor], Tensor], gradient: Tensor) -> str | None:
    """Is any of it missing? What a cut branch would add is all but invisible along the rest.

    Random steps show it only while they are tiny, so a victim that rounds its input passes untested.
    """
    generator = torch.Generator().manual_seed(0)
    signs = torch.randint(2, (_RANDOM_STEPS, *gradient.shape), generator=generator, dtype=torch.int8) * 2 - 1
    errors = []
    for levels in _TINY_STEPS:
        first = changes(signs[0].to(gradient) * levels / 255)
        if first[0] == 0:
            continue
        rest = [changes(sign.to(gradient) * levels / 255) for sign in signs[1:]]
        measured, predicted = torch.stack([first, *rest]).T
        if measured.abs().max() > _FLOAT_NOISE:
            errors.append(float((measured - predicted).norm() / measured.norm()))
            if errors[-1] <= 0.35:
                return None
    return f"the gradient misses {min(errors):.0%} of how the scores respond to faint noise" if errors else None


def _quick_passes_agree(victim: Victim, image: Tensor) -> str | None:
    if not victim.trunk():
        return None

    def objectness(pixels: Tensor) -> Tensor:
        return victim.candidates([pixels])[0].log_odds.logsumexp(0)

    exact = _gradient(image, objectness)
    with QuickPasses(victim, image).active():
        quick = _gradient(image, objectness)
    if exact is None or quick is None:
        return "there is no gradient to compare"
    agreement = float(torch.cosine_similarity(exact.flatten().double(), quick.flatten().double(), 0, eps=1e-30))
    if not agreement >= _LEAST_AGREEMENT:
        return (
            f"in bfloat16 and channels-last memory the gradient points elsewhere (cosine {agreement:.2f}); "
            "take the sensitive modules out of trunk(), or attack with --attack.quick false"
        )
    return None


def _independent_of_batch(victim: Victim, image: Tensor) -> str | None:
    with torch.no_grad():
        (alone,), (_, together) = victim.candidates([image]), victim.candidates([1 - image, image])
    if (alone.best_scores.max() - together.best_scores.max()).abs() > _SCORE_TOLERANCE:
        return "an image's scores depend on the other images in its batch"
    return None


def _gradient(image: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor | None:
    pixels = image.clone().requires_grad_()
    with torch.enable_grad():
        value = function(pixels)
    return torch.autograd.grad(value, pixels, allow_unused=True)[0] if value.requires_grad else None


def _state(victim: Victim) -> dict[str, object]:
    state: dict[str, object] = {name: copy.deepcopy(value) for name, value in victim.state_dict().items()}
    state |= {f"the mode of {name}": module.training for name, module in victim.named_modules()}
    return state | {
        f"the gradient of {name}": (p.requires_grad, p.grad is None) for name, p in victim.named_parameters()
    }


def _same(first: object, second: object) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.dtype == second.dtype and torch.equal(first, second)
    return first == second


CHECKS: dict[str, Callable[[Victim, Tensor], str | None]] = {
    "candidates have the right shapes and units": _shapes,
    "detections are repeatable": _repeatable,
    "candidates contain the final detections": _contains_detections,
    "the scores' gradient reaches the pixels": _reaches_pixels(lambda found: found.log_odds.sum(), "scores"),
    "the boxes' gradient reaches the pixels": _reaches_pixels(lambda found: found.boxes.square().mean(), "boxes"),
    "the gradient agrees with finite differences": _finite_differences,
    "quick gradients agree with exact ones": _quick_passes_agree,
    "images in a batch are independent": _independent_of_batch,
}
