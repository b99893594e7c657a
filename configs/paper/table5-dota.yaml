# For `transfer`. Table V on DOTA, without AO2-DETR, which mmrotate 1.x lacks.
source:
  - mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota
  - mmrotate:s2anet-le135_r50_fpn_1x_dota
combine: [2+1]
attack: lgp
resize: none
