# Table II on DOTA, without AO2-DETR, which mmrotate 1.x lacks.
model:
  - mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota
  - mmrotate:gliding-vertex-rbox_r50_fpn_1x_dota
  - mmrotate:roi-trans-le90_r50_fpn_1x_dota
  - mmrotate:redet-le90_re50_refpn_1x_dota
  - mmrotate:rotated-retinanet-rbox-le90_r50_fpn_1x_dota
  - mmrotate:rotated-fcos-le90_r50_fpn_1x_dota
  - mmrotate:s2anet-le135_r50_fpn_1x_dota
attack: lgp
resize: none
unrounded: true
fid: piq
