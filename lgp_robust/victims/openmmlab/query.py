"""Detectors with a fixed set of learned queries and no NMS: the DETRs and Sparse R-CNN."""

from typing import Any

import torch
from mmdet.structures.bbox import bbox2roi, bbox_cxcywh_to_xyxy
from torch import Tensor

from lgp_robust.victims.candidates import Candidates
from lgp_robust.victims.gradients import WholeGradient
from lgp_robust.victims.openmmlab.victim import OpenMMLabVictim, activation_of, lookup


class QueryVictim(OpenMMLabVictim):
    def _per_image(self, boxes: Tensor, logits: Tensor, sample: Any) -> list[Candidates]:
        activation = activation_of(self.final_head(self.model).loss_cls.use_sigmoid)
        pairs = zip(self.in_image_pixels(boxes, sample.metainfo), logits, strict=True)
        return [Candidates(*pair, activation) for pair in pairs]


class DetrVictim(QueryVictim):
    @staticmethod
    def final_head(model: Any) -> Any:
        known = dict.fromkeys(("DETRHead", "DeformableDETRHead", "ConditionalDETRHead", "DABDETRHead"))
        lookup(known, model.bbox_head, "predict", "predict_by_feat", "_predict_by_feat_single")
        return model.bbox_head

    def forward(self, images: Tensor) -> list[Candidates]:
        with self.prepared(images, "candidates") as (inputs, samples):
            features = self.model.extract_feat(inputs)
            with WholeGradient():
                logits, boxes = self.model.bbox_head(**self.model.forward_transformer(features, samples))
        height, width = samples[0].img_shape
        corners = bbox_cxcywh_to_xyxy(boxes[-1]).clamp(0, 1)
        return self._per_image(self.box_type.rescale(corners, width, height), logits[-1], samples[0])


class SparseVictim(QueryVictim):
    """Its queries attend to each other, so a chosen few cannot be scored as an R-CNN's proposals can."""

    @staticmethod
    def final_head(model: Any) -> Any:
        lookup({"SparseRoIHead": None}, model.roi_head, "predict", "predict_bbox")
        return model.roi_head.bbox_head[-1]

    def forward(self, images: Tensor) -> list[Candidates]:
        with self.prepared(images, "candidates") as (inputs, samples):
            features = self.model.extract_feat(inputs)
            metas = [sample.metainfo for sample in samples]
            learned = self.model.rpn_head.predict(features, samples)
            boxes = torch.stack([each.bboxes for each in learned])
            queries = torch.stack([each.features for each in learned])
            for stage in range(self.model.roi_head.num_stages):
                outputs = self.model.roi_head._bbox_forward(stage, features, bbox2roi(boxes), queries, metas)
                boxes, queries = outputs["decoded_bboxes"].view_as(boxes), outputs["object_feats"]
        return self._per_image(boxes, outputs["cls_score"], samples[0])
