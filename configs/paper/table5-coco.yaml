# For `transfer`. Table V on COCO: a two-stage, a dense and a query detector, alone and combined.
source:
  - mmdet:faster-rcnn_r50_fpn_1x_coco
  - mmdet:tood_r50_fpn_1x_coco
  - mmdet:deformable-detr_r50_16xb2-50e_coco
combine: [2+1, 3+1]
attack: lgp
resize: none
