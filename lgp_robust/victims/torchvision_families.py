"""Victims for torchvision's two families of detector: dense (RetinaNet, FCOS, SSD) and R-CNN."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.rpn import concat_box_prediction_layers
from torchvision.models.detection.ssd import SSD
from torchvision.ops import clip_boxes_to_image

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.structures import Detections, Objects, as_float
from lgp_robust.victims.altered import altered
from lgp_robust.victims.base import PROPOSALS_KEPT, Losses, ProposingVictim, TrainableVictim, TwoStageVictim
from lgp_robust.victims.candidates import Candidates

# The logit of a class that is never predicted. Finite, so that losses over all classes stay finite.
_NEVER = -1e4
_CLASS_LOSSES = ("classification", "loss_classifier", "loss_objectness")
_BOX_LOSSES = ("bbox_regression", "loss_box_reg", "loss_rpn_box_reg")


class TorchvisionVictim(TrainableVictim):
    """What both families share: the transform, the final detections and the losses.

    Args:
        model: The detector, which is shared and never changed.
        classes: The names of the model's labels, from ``first_label`` on.
        first_label: 1 where ``classes`` leave the background out, else 0.
        score_threshold: Used in place of the model's own.
        resize: Whether the model's transform resizes images.
    """

    takes_unrounded = True

    def __init__(
        self, model: Any, classes: Sequence[str], first_label: int, score_threshold: float, resize: bool
    ) -> None:
        super().__init__(classes, HORIZONTAL, getattr(model, "roi_heads", model).detections_per_img, resize)
        self.model = model
        self.first_label = first_label
        self.score_threshold = score_threshold
        self.min_score = max(score_threshold, 1e-4)  # no score reaches 0

    @abstractmethod
    def _parts(self) -> dict[str, Any]:
        """The model's attributes to replace for one call: its threshold, and the parts that cache."""

    def infer(self, images: Tensor) -> list[Detections]:
        results = self._detector()(list(as_float(images)))
        found = [Detections(r["boxes"], r["scores"], r["labels"] - self.first_label) for r in results]
        # A sigmoid head scores its unused background label like any other.
        return [each[each.labels >= 0] for each in found]

    def training_losses(self, images: Tensor, targets: Sequence[Objects]) -> Losses:
        usable = [objects[HORIZONTAL.areas(objects.boxes) > 0] for objects in targets]
        terms = self._detector()(
            list(images), [{"boxes": each.boxes, "labels": each.labels + self.first_label} for each in usable]
        )
        classes, boxes = (
            sum((terms.pop(name) for name in names if name in terms), images.new_zeros(()))
            for names in (_CLASS_LOSSES, _BOX_LOSSES)
        )
        return Losses(classes, boxes, sum(terms.values(), images.new_zeros(())))

    def configuration(self) -> object:
        """Sizes, thresholds and anchors are plain attributes of the model's parts, and in no state dict."""
        return self.score_threshold, [
            (name, value)
            for module in self.model.modules()
            if type(module).__module__.startswith("torchvision.models.detection")
            for name, value in vars(module).items()
            if isinstance(value, int | float | tuple | list) and name not in ("training", "cell_anchors", "_has_warned")
        ]

    def _detector(self) -> Any:
        # In training mode the transform would pick a size at random.
        native = {} if self.resizes else {"resize": lambda image, target=None: (image, target)}
        transform = altered(self.model.transform, training=False, **native)
        return altered(self.model, transform=transform, **self._parts())

    def _softmax_candidates(self, boxes: Tensor, logits: Tensor) -> Candidates:
        """Move the background last. If ``classes`` name it, its place stays, so labels keep their numbers."""
        background = logits[:, :1]
        unused = torch.full_like(background, _NEVER)[:, self.first_label :]
        return Candidates(boxes, torch.cat([unused, logits[:, 1:], background], dim=1), "softmax")


class DenseVictim(TorchvisionVictim):
    """RetinaNet, FCOS, SSD or SSDlite: one candidate per anchor."""

    def forward(self, images: Tensor) -> list[Candidates]:
        model = self._detector()
        inputs, features = _features(model, images)
        levels = list(features.values())
        outputs = model.head(levels)
        decode = model.box_coder.decode if isinstance(model, FCOS) else model.box_coder.decode_single
        found = []
        for row, (offsets, logits, anchors) in enumerate(
            zip(
                outputs["bbox_regression"],
                outputs["cls_logits"],
                model.anchor_generator(inputs, levels),
                strict=True,
            )
        ):
            boxes = _in_pixels(decode(offsets, anchors), inputs, images)
            if isinstance(model, SSD):
                found.append(self._softmax_candidates(boxes, logits))
                continue
            logits = logits[:, 1:] if self.first_label else logits
            if isinstance(model, FCOS):
                centerness = outputs["bbox_ctrness"][row, :, 0].sigmoid()
                found.append(Candidates(boxes, logits, "sigmoid", centerness, power=0.5))
            else:
                found.append(Candidates(boxes, logits, "sigmoid"))
        return found

    def trunk(self) -> Sequence[nn.Module]:
        towers = [head.conv for head in self.model.head.children() if hasattr(head, "conv")]
        return [self.model.backbone, *towers]

    def _parts(self) -> dict[str, Any]:
        return {
            "score_thresh": self.score_threshold,
            "anchor_generator": altered(self.model.anchor_generator),
        }


class RcnnVictim(TorchvisionVictim, TwoStageVictim, ProposingVictim):
    """Faster, Mask or Keypoint R-CNN: one candidate per proposal, with a box per class."""

    def forward(self, images: Tensor) -> list[Candidates]:
        model = self._detector()
        inputs, features = _features(model, images)
        with torch.no_grad():
            proposals, _ = model.rpn(inputs, features)
        return self._second_stage(model.roi_heads, images, inputs, features, proposals)

    def propose(self, images: Tensor) -> list[Tensor]:
        model = self._detector()
        inputs, features = _features(model, images)
        return [_in_pixels(boxes, inputs, images) for boxes in model.rpn(inputs, features)[0]]

    def proposal_candidates(self, images: Tensor) -> list[Candidates]:
        model = self._detector()
        inputs, features = _features(model, images)
        rpn, levels = model.rpn, list(features.values())
        outputs = (each.unflatten(0, (len(images), -1)) for each in concat_box_prediction_layers(*rpn.head(levels)))
        return [
            Candidates(
                _in_pixels(rpn.box_coder.decode_single(offsets, anchors), inputs, images), logits, "sigmoid"
            ).top(PROPOSALS_KEPT)
            for logits, offsets, anchors in zip(*outputs, rpn.anchor_generator(inputs, levels), strict=True)
        ]

    def refine(self, images: Tensor, proposals: Sequence[Tensor]) -> list[Candidates]:
        model = self._detector()
        inputs, features = _features(model, images)
        scaled = [HORIZONTAL.rescale(boxes.detach(), *_gains(inputs, images)) for boxes in proposals]
        return self._second_stage(model.roi_heads, images, inputs, features, scaled)

    def trunk(self) -> Sequence[nn.Module]:
        rpn = self.model.rpn.head
        return [
            self.model.backbone,
            self.model.roi_heads.box_head,
            *([rpn.conv] if hasattr(rpn, "conv") else []),
        ]

    def _second_stage(
        self, heads: Any, images: Tensor, inputs: Any, features: dict[str, Tensor], proposals: list[Tensor]
    ) -> list[Candidates]:
        pooled = heads.box_roi_pool(features, proposals, inputs.image_sizes)
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        boxes = heads.box_coder.decode_single(offsets, torch.cat(proposals)).unflatten(1, (-1, 4))
        boxes = _in_pixels(boxes[:, self.first_label :], inputs, images)
        counts = [len(each) for each in proposals]
        return list(map(self._softmax_candidates, boxes.split(counts), logits.split(counts)))

    def _parts(self) -> dict[str, Any]:
        rpn, heads = self.model.rpn, self.model.roi_heads
        return {
            "rpn": altered(rpn, anchor_generator=altered(rpn.anchor_generator)),
            "roi_heads": altered(
                heads,
                score_thresh=self.score_threshold,
                # The pooler keeps the scales that it guesses from its first image.
                box_roi_pool=altered(heads.box_roi_pool),
                mask_roi_pool=None,
                keypoint_roi_pool=None,
            ),
        }


def _features(model: Any, images: Tensor) -> tuple[Any, dict[str, Tensor]]:
    """The transform's ``ImageList``, and the backbone's maps by name."""
    inputs, _ = model.transform(list(images))
    features = model.backbone(inputs.tensors)
    return inputs, {"0": features} if isinstance(features, Tensor) else features


def _gains(inputs: Any, images: Tensor) -> tuple[float, float]:
    height, width = inputs.image_sizes[0]
    return width / images.shape[3], height / images.shape[2]


def _in_pixels(boxes: Tensor, inputs: Any, images: Tensor) -> Tensor:
    """Boxes of the resized image in the original's pixels, clipped as the final detections are."""
    x, y = _gains(inputs, images)
    return HORIZONTAL.rescale(clip_boxes_to_image(boxes, inputs.image_sizes[0]), 1 / x, 1 / y)
