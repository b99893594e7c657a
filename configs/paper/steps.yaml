# LGP with 10, 50 and 150 steps.
# For DOTA, add --model mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota.
model: mmdet:faster-rcnn_r50_fpn_1x_coco
attack:
  - {name: lgp, label: lgp-10, steps: 10}
  - {name: lgp, label: lgp-50, steps: 50}
  - {name: lgp, label: lgp-150, steps: 150}
resize: none
unrounded: true
fid: piq
