"""A detector's raw predictions, on one scale for every kind of head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lgp_robust.boxes import BoxType, box_type_of
from lgp_robust.errors import InputError
from lgp_robust.structures import Detections

_TINY = 1e-12


@dataclass(frozen=True)
class Candidates:
    """Every prediction for one image before thresholds and NMS, differentiable back to its pixels.

    The final score of a class is ``(activation(logits) * quality) ** power``. Scores are worked out on first
    use, so select rows first: a dense head has 100,000 of them, and an attack needs few.

    Attributes:
        boxes: ``[N, D]`` in the image's own pixels, or ``[N, C, D]`` where each class has its own box.
        logits: ``[N, C]`` for a sigmoid head; ``[N, C + 1]``, background last, for a softmax head.
        activation: How logits become probabilities.
        quality: ``[N]`` in 0..1, where centerness, objectness or the like multiplies the scores.
        power: An exponent on the product, such as 0.5 for torchvision's FCOS.
    """

    boxes: Tensor
    logits: Tensor
    activation: Literal["sigmoid", "softmax"]
    quality: Tensor | None = None
    power: float = 1.0

    def __post_init__(self) -> None:
        if self.activation not in ("sigmoid", "softmax"):
            raise InputError(f"activation must be 'sigmoid' or 'softmax', not {self.activation!r}")
        if self.logits.ndim != 2 or self.boxes.shape[:-1] not in (
            (len(self),),
            (len(self), self.class_count),
        ):
            raise InputError(
                "one image's candidates need boxes [N, D] or [N, classes, D] and scores [N, classes], "
                f"but have boxes {tuple(self.boxes.shape)} and scores {tuple(self.logits.shape)}"
            )

    @classmethod
    def from_scores(cls, boxes: Tensor, scores: Tensor) -> Self:
        """From final ``[N, C]`` scores in 0..1. Prefer logits: a score that rounds to 1 has no gradient."""
        return cls(boxes, scores.clamp(min=_TINY).log() - (1 - scores).clamp(min=_TINY).log(), "sigmoid")

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows of several sets from one head."""
        qualities = [part.quality for part in parts if part.quality is not None]
        return replace(
            parts[0],
            boxes=torch.cat([part.boxes for part in parts]),
            logits=torch.cat([part.logits for part in parts]),
            quality=torch.cat(qualities) if qualities else None,
        )

    @property
    def class_count(self) -> int:
        return self.logits.shape[1] - (self.activation == "softmax")

    @property
    def box_type(self) -> BoxType:
        return box_type_of(self.boxes)

    @cached_property
    def log_scores(self) -> Tensor:
        """``[N, C]`` logarithms of the final scores."""
        softmax = self.activation == "softmax"
        return self._with_quality(self.logits.log_softmax(1)[:, :-1] if softmax else F.logsigmoid(self.logits))

    @cached_property
    def scores(self) -> Tensor:
        """``[N, C]`` final scores."""
        return self.log_scores.exp()

    @cached_property
    def labels(self) -> Tensor:
        """``[N]``, the likeliest class other than background."""
        return self.logits[:, : self.class_count].argmax(1)

    @cached_property
    def best_scores(self) -> Tensor:
        """``[N]`` final score of the likeliest class, without gradients."""
        with torch.no_grad():
            best = self.logits[:, : self.class_count].amax(1, keepdim=True)
            softmax = self.activation == "softmax"
            logs = best - self.logits.logsumexp(1, keepdim=True) if softmax else F.logsigmoid(best)
            return self._with_quality(logs)[:, 0].exp()

    @cached_property
    def log_odds(self) -> Tensor:
        """``[N]`` log-odds of being an object rather than background. Unlike a score, it never saturates.

        For a softmax head any class is an object; for a sigmoid head the likeliest class decides.
        """
        classes = self.logits[:, : self.class_count]
        softmax = self.activation == "softmax"
        odds = classes.logsumexp(1) - self.logits[:, -1] if softmax else classes.amax(1)
        if self.quality is None and self.power == 1:
            return odds
        logs = self._with_quality(F.logsigmoid(odds)[:, None])[:, 0]
        return logs - (_TINY - logs.expm1()).log()

    @property
    def background(self) -> Tensor:
        """``[N]`` in 0..1: the background class's probability, or else one minus the best score."""
        return (-self.log_odds).sigmoid()

    def boxes_of(self, labels: Tensor) -> Tensor:
        """``[N, D]``, the box that each row gives for its entry of ``labels``."""
        if self.boxes.ndim == 2:
            return self.boxes
        return self.boxes[torch.arange(len(self), device=labels.device), labels]

    @property
    def best_boxes(self) -> Tensor:
        """``[N, D]``, the box of each row's likeliest class."""
        return self.boxes if self.boxes.ndim == 2 else self.boxes_of(self.labels)

    def top(self, count: int) -> Self:
        """The ``count`` rows with the best scores, in their original order."""
        if len(self) <= count:
            return self
        return self[self.best_scores.topk(count, sorted=False).indices.sort().values]

    def detections(self, score_threshold: float, iou_threshold: float, limit: int) -> Detections:
        """The usual post-processing: a score threshold, NMS within each class, and a cap."""
        rows, labels = (self.scores > score_threshold).nonzero().unbind(1)
        scores = self.scores[rows, labels]
        # As in the frameworks, a bound on what enters NMS keeps an untrained head from filling memory.
        best = scores.topk(min(len(scores), 10 * limit)).indices
        rows, labels, scores = rows[best], labels[best], scores[best]
        found = Detections(self[rows].boxes_of(labels), scores, labels)
        return found[self.box_type.nms(found.boxes, found.scores, found.labels, iou_threshold)[:limit]]

    def _with_quality(self, logs: Tensor) -> Tensor:
        if self.quality is not None:
            logs = logs + self.quality.clamp(min=_TINY).log()[:, None]
        return logs if self.power == 1 else logs * self.power

    def __getitem__(self, rows: Tensor) -> Self:
        quality = None if self.quality is None else self.quality[rows]
        return replace(self, boxes=self.boxes[rows], logits=self.logits[rows], quality=quality)

    def __len__(self) -> int:
        return len(self.logits)
