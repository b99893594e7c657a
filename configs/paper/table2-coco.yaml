# Table II on COCO: one setting of LGP against ten detectors.
model:
  - mmdet:faster-rcnn_r50_fpn_1x_coco
  - mmdet:faster-rcnn_r101_fpn_1x_coco
  - mmdet:faster-rcnn_x101-32x4d_fpn_1x_coco
  - mmdet:cascade-rcnn_r50_fpn_1x_coco
  - mmdet:sabl-faster-rcnn_r50_fpn_1x_coco
  - mmdet:sparse-rcnn_r50_fpn_1x_coco
  - mmdet:reppoints-moment_r50_fpn-gn_head-gn_1x_coco
  - mmdet:tood_r50_fpn_1x_coco
  - mmdet:vfnet_r50_fpn_1x_coco
  - mmdet:deformable-detr_r50_16xb2-50e_coco
attack: lgp
resize: none
unrounded: true
fid: piq
