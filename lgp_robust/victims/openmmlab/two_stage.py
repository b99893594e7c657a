"""Detectors that score and refine proposals: the R-CNNs, horizontal or rotated, in one stage or a cascade."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models.task_modules.coders.delta_xywh_bbox_coder import delta2bbox
from mmdet.structures.bbox import bbox2roi, get_box_tensor
from torch import Tensor

from lgp_robust.boxes import HORIZONTAL, ROTATED, BoxType, box_type_of
from lgp_robust.victims.base import PROPOSALS_KEPT, ProposingVictim, TwoStageVictim
from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.openmmlab.patches import patched
from lgp_robust.victims.openmmlab.victim import OpenMMLabVictim, activation_of, lookup

Meta = Mapping[str, Any]
Outputs = dict[str, Any]


class RoIVictim(OpenMMLabVictim, TwoStageVictim, ProposingVictim):
    @staticmethod
    def final_head(model: Any) -> Any:
        _stages_of(model.roi_head)
        heads = model.roi_head.bbox_head
        head = heads[-1] if isinstance(heads, torch.nn.ModuleList) else heads
        _decoder_of(head)
        return head

    def forward(self, images: Tensor) -> list[Candidates]:
        with self.prepared(images, "candidates") as (inputs, samples):
            features = self.model.extract_feat(inputs)
            proposals = self._first_stage(features, samples)
        score = partial(self._second_stage, samples[0].metainfo)
        outputs = _UsedRows.apply(score, bbox2roi(proposals), *features)  # type: ignore[no-untyped-call]
        return _per_image(outputs, proposals)

    def propose(self, images: Tensor) -> list[Tensor]:
        with self.prepared(images, "candidates") as (inputs, samples):
            proposals = self._first_stage(self.model.extract_feat(inputs), samples)
        x, y = samples[0].scale_factor
        return [self.box_type.rescale(_as(self.box_type, boxes), 1 / x, 1 / y) for boxes in proposals]

    def proposal_candidates(self, images: Tensor) -> list[Candidates]:
        head = self.model.rpn_head
        with self.prepared(images, "candidates") as (inputs, samples):
            scores, deltas = head(self.model.extract_feat(inputs))
        levels = head.prior_generator.grid_priors([each.shape[2:] for each in scores], device=inputs.device)
        anchors = torch.cat([get_box_tensor(level) for level in levels])
        all_logits, all_offsets = (
            torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in maps], 1).unflatten(1, (len(anchors), -1))
            for maps in (scores, deltas)
        )
        found, (x, y) = [], samples[0].scale_factor
        for logits, offsets in zip(all_logits, all_offsets, strict=True):
            rows = logits[:, 0].topk(min(len(logits), PROPOSALS_KEPT)).indices
            # An oriented RPN's first four offsets give the hull. It decodes the rest in NumPy, without a gradient.
            boxes = delta2bbox(anchors[rows], offsets[rows, :4], head.bbox_coder.means[:4], head.bbox_coder.stds[:4])
            found.append(
                Candidates(HORIZONTAL.rescale(boxes, 1 / x, 1 / y), logits[rows], activation_of(head.use_sigmoid_cls))
            )
        return found

    def refine(self, images: Tensor, proposals: Sequence[Tensor]) -> list[Candidates]:
        with self.prepared(images, "candidates") as (inputs, samples):
            features = self.model.extract_feat(inputs)
        # RoI Transformer, ReDet and Gliding Vertex start from horizontal proposals.
        pooled = ROTATED if self.model.rpn_head.bbox_coder.encode_size > HORIZONTAL.dims else HORIZONTAL
        scaled = [self.box_type.rescale(boxes.detach(), *samples[0].scale_factor) for boxes in proposals]
        rois = bbox2roi([_as(pooled, boxes) for boxes in scaled])
        return _per_image(self._second_stage(samples[0].metainfo, rois, features), proposals)

    def _first_stage(self, features: Sequence[Tensor], samples: list[Any]) -> list[Tensor]:
        with torch.no_grad():
            found = self.model.rpn_head.predict(features, samples, rescale=False)
        return [get_box_tensor(each.bboxes) for each in found]

    def _second_stage(self, meta: Meta, rois: Tensor, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Each RoI's boxes, logits and any quality. Sets its own modes, as a backward pass calls it too."""
        count = len(rois)
        if not count:
            # The heads cannot reshape an empty batch.
            rois = torch.cat([rois.new_zeros((1, 3)), rois.new_ones((1, rois.shape[1] - 3))], dim=1)
        head = self.final_head(self.model)
        with self.evaluating(), patched(self.model.roi_head, "candidates", rois.device):
            rois, outputs = _stages_of(self.model.roi_head)(self.model.roi_head, features, rois, meta)
            boxes, *quality = _decoder_of(head)(head, rois[:, 1:], outputs, meta)
            boxes = self.in_image_pixels(boxes, meta).squeeze(1)
        return tuple(part[:count] for part in (boxes, outputs["cls_score"], *quality))


class _UsedRows(torch.autograd.Function):
    """Scores every RoI without a graph, then runs again, with one, only those that receive a gradient.

    An attack looks at thousands of proposals and pushes on a few, so most of a backward pass would be zeros.
    """

    @staticmethod
    def forward(ctx: Any, score: Callable[..., tuple[Tensor, ...]], rois: Tensor, *features: Tensor) -> Any:
        ctx.score = score
        ctx.save_for_backward(rois, *features)
        return tuple(part.clone() for part in score(rois, features))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        rois, *features = ctx.saved_tensors
        used = torch.stack([(each != 0)[..., None].flatten(1).any(1) for each in gradients]).any(0)
        with torch.enable_grad():
            leaves = [level.detach().requires_grad_() for level in features]
            outputs = ctx.score(rois[used], leaves)
        found = torch.autograd.grad(outputs, leaves, [each[used] for each in gradients], allow_unused=True)
        return None, None, *found


def _per_image(outputs: Sequence[Tensor], proposals: Sequence[Tensor]) -> list[Candidates]:
    parts = [output.split([len(boxes) for boxes in proposals]) for output in outputs]
    return [Candidates(boxes, logits, "softmax", *rest) for boxes, logits, *rest in zip(*parts, strict=True)]


def _as(box_type: BoxType, boxes: Tensor) -> Tensor:
    if box_type_of(boxes) is box_type:
        return boxes
    if box_type is HORIZONTAL:
        return ROTATED.hulls(boxes)
    return torch.cat([HORIZONTAL.centres(boxes), HORIZONTAL.sizes(boxes), boxes.new_zeros((len(boxes), 1))], 1)


def _one_stage(roi_head: Any, features: Sequence[Tensor], rois: Tensor, meta: Meta) -> tuple[Tensor, Outputs]:
    return rois, roi_head._bbox_forward(features, rois)


def _cascade(roi_head: Any, features: Sequence[Tensor], rois: Tensor, meta: Meta) -> tuple[Tensor, Outputs]:
    # The images share their meta information, and each RoI names its own, so they can pass as one.
    (rois,), (logits,), (deltas,) = roi_head._refine_roi(features, rois, [meta], [len(rois)])
    return rois, {"cls_score": logits, "bbox_pred": deltas}


def _deltas(head: Any, boxes: Tensor, outputs: Outputs, meta: Meta) -> tuple[Tensor, ...]:
    """``[R, 1 or classes, D]``."""
    each = 1 if head.reg_class_agnostic else head.num_classes
    deltas = outputs["bbox_pred"].reshape(-1, head.bbox_coder.encode_size)
    decoded = head.bbox_coder.decode(boxes.repeat_interleave(each, dim=0), deltas, max_shape=meta["img_shape"])
    return (get_box_tensor(decoded).unflatten(0, (-1, each)),)


def _buckets(head: Any, boxes: Tensor, outputs: Outputs, meta: Meta) -> tuple[Tensor, ...]:
    """SABL multiplies its scores by its confidence in the sides."""
    decoded, confidence = head.bbox_coder.decode(boxes, outputs["bbox_pred"], meta["img_shape"])
    return decoded[:, None], confidence


def _gliding_vertices(head: Any, boxes: Tensor, outputs: Outputs, meta: Meta) -> tuple[Tensor, ...]:
    """Quadrilaterals: the horizontal box itself where the object nearly fills it."""
    (hulls,) = _deltas(head, boxes, outputs, meta)
    glided = head.fix_coder.decode(hulls.flatten(0, 1), outputs["fix_pred"].reshape(-1, 4))
    upright = HORIZONTAL.corners(hulls).flatten(2)
    return (torch.where(outputs["ratio_pred"][..., None] > head.ratio_thr, upright, glided.view_as(upright)),)


def _stages_of(roi_head: Any) -> Callable[..., tuple[Tensor, Outputs]]:
    known = {"StandardRoIHead": _one_stage, "GVRatioRoIHead": _one_stage, "CascadeRoIHead": _cascade}
    return lookup(known, roi_head, "predict", "predict_bbox")


def _decoder_of(head: Any) -> Callable[..., tuple[Tensor, ...]]:
    known = {"BBoxHead": _deltas, "SABLHead": _buckets, "GVBBoxHead": _gliding_vertices}
    return lookup(known, head, "predict_by_feat", "_predict_by_feat_single")
