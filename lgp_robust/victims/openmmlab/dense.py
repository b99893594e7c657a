"""Detectors that predict at every anchor or point. Their own decoding detaches, so it is redone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.gradients import WholeGradient
from lgp_robust.victims.openmmlab.victim import OpenMMLabVictim, activation_of, lookup

# One image's ``[channels, H, W]`` map, or its priors, for each level of the pyramid.
Levels = Sequence[Tensor]
Size = tuple[int, int]


class DenseVictim(OpenMMLabVictim):
    @staticmethod
    def final_head(model: Any) -> Any:
        _decoder_of(model.bbox_head)
        return model.bbox_head

    def forward(self, images: Tensor) -> list[Candidates]:
        with self.prepared(images, "candidates") as (inputs, samples):
            features = self.model.extract_feat(inputs)
            with WholeGradient():
                outputs, priors = self.run_heads(features)
        head, meta = self.final_head(self.model), samples[0].metainfo
        by_image = [zip(*(level.unbind() for level in output), strict=True) for output in outputs]
        found = [_decoder_of(head)(head, meta["img_shape"], *maps) for maps in zip(priors, *by_image, strict=True)]
        return [replace(each, boxes=self.in_image_pixels(each.boxes, meta)) for each in found]

    def run_heads(self, features: Levels) -> tuple[Sequence[Levels], Sequence[Levels]]:
        """The final head's batched outputs, and each image's priors."""
        head = self.model.bbox_head
        outputs = head(features)
        sizes = [level.shape[-2:] for level in outputs[0]]
        priors = head.prior_generator.grid_priors(sizes, device=features[0].device)
        return outputs, [[get_box_tensor(level) for level in priors]] * len(features[0])


class RefinedDenseVictim(DenseVictim):
    """S2A-Net: one head's boxes are the next one's anchors."""

    @staticmethod
    def final_head(model: Any) -> Any:
        _decoder_of(model.bbox_head_refine[-1])
        return model.bbox_head_refine[-1]

    def run_heads(self, features: Levels) -> tuple[Sequence[Levels], Sequence[Levels]]:
        first, (*middle, last) = self.model.bbox_head_init, self.model.bbox_head_refine
        anchors = first.filter_bboxes(*first(features))
        for head in middle:
            anchors = head.refine_bboxes(*head(head.feature_refine(features, anchors)), anchors)
        return last(last.feature_refine(features, anchors)), anchors


def _rows(levels: Levels, width: int) -> Tensor:
    """``[priors, width]``, in the priors' order."""
    return torch.cat([level.permute(1, 2, 0).reshape(-1, width) for level in levels])


def _strides(head: Any, priors: Levels) -> Tensor:
    """``[priors, 1]``."""
    pairs = zip(priors, head.prior_generator.strides, strict=True)
    return torch.cat([level.new_full((len(level), 1), stride[0]) for level, stride in pairs])


def _candidates(head: Any, boxes: Any, logits: Levels, factors: Levels | None = None) -> Candidates:
    quality = None if factors is None else _rows(factors, 1)[:, 0].sigmoid()
    activation = activation_of(head.use_sigmoid_cls)
    return Candidates(get_box_tensor(boxes), _rows(logits, head.cls_out_channels), activation, quality)


def _coded(
    head: Any, size: Size, priors: Levels, logits: Levels, deltas: Levels, factors: Levels | None = None
) -> Candidates:
    coder = head.bbox_coder
    boxes = coder.decode(torch.cat(list(priors)), _rows(deltas, coder.encode_size), max_shape=size)
    return _candidates(head, boxes, logits, factors)


def _angled(
    head: Any,
    size: Size,
    priors: Levels,
    logits: Levels,
    distances: Levels,
    angles: Levels,
    factors: Levels | None = None,
) -> Candidates:
    radians = head.angle_coder.decode(_rows(angles, head.angle_coder.encode_size), keepdim=True)
    coded = torch.cat([_rows(distances, 4), radians], dim=1)
    return _candidates(head, head.bbox_coder.decode(torch.cat(list(priors)), coded), logits, factors)


def _distributions(head: Any, size: Size, priors: Levels, logits: Levels, sides: Levels) -> Candidates:
    distances = head.integral(_rows(sides, len(sides[0]))) * _strides(head, priors)
    centres = head.anchor_center(torch.cat(list(priors)))
    return _candidates(head, head.bbox_coder.decode(centres, distances, max_shape=size), logits)


def _task_aligned(head: Any, size: Size, priors: Levels, scores: Levels, boxes: Levels) -> Candidates:
    return Candidates.from_scores(_rows(boxes, 4) * _strides(head, priors), _rows(scores, head.cls_out_channels))


def _point_sets(head: Any, size: Size, priors: Levels, logits: Levels, extents: Levels) -> Candidates:
    boxes = head._bbox_decode(torch.cat(list(priors)), _rows(extents, 4), _strides(head, priors), size)
    return _candidates(head, boxes, logits)


def _yolox(head: Any, size: Size, priors: Levels, logits: Levels, deltas: Levels, objectness: Levels) -> Candidates:
    cells = torch.cat([torch.cat(list(priors)), _strides(head, priors).expand(-1, 2)], dim=1)
    return _candidates(head, head._bbox_decode(cells, _rows(deltas, 4)), logits, objectness)


# By the class that defines the head's prediction. RetinaNet, ATSS, FCOS, VFNet and RTMDet inherit the first.
_DECODERS: dict[str, Callable[..., Candidates]] = {
    "BaseDenseHead": _coded,
    "S2ARefineHead": _coded,
    "RotatedFCOSHead": _angled,
    "RotatedRTMDetHead": _angled,
    "GFLHead": _distributions,
    "TOODHead": _task_aligned,
    "RepPointsHead": _point_sets,
    "YOLOXHead": _yolox,
}


def _decoder_of(head: Any) -> Callable[..., Candidates]:
    return lookup(_DECODERS, head, "predict", "predict_by_feat", "_predict_by_feat_single", "_bbox_post_process")
