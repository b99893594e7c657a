# For `transfer`. Table IV's last row: LGP on three backbones, one after another.
source:
  - mmdet:faster-rcnn_r50_fpn_1x_coco
  - mmdet:faster-rcnn_r101_fpn_1x_coco
  - mmdet:faster-rcnn_x101-32x4d_fpn_1x_coco
target:
  - mmdet:atss_r101_fpn_1x_coco
  - mmdet:fcos_x101-64x4d_fpn_gn-head_ms-640-800-2x_coco
  - mmdet:gfl_x101-32x4d_fpn_ms-2x_coco
  - mmdet:detectors_cascade-rcnn_r50_1x_coco  # the paper's is R101, for which the zoo lists no weights
combine: [1+2+3]
attack: lgp
resize: none
