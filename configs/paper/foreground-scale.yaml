# Figure 7: how far each object's region reaches (delta).
# For DOTA, add --model mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota.
model: mmdet:faster-rcnn_r50_fpn_1x_coco
attack:
  - {name: lgp, label: delta-0.5, foreground_scale: 0.5}
  - {name: lgp, label: delta-1.0, foreground_scale: 1.0}
  - {name: lgp, label: delta-1.5, foreground_scale: 1.5}
  - {name: lgp, label: delta-2.0, foreground_scale: 2.0}
  - {name: lgp, label: delta-3.0, foreground_scale: 3.0}
resize: none
unrounded: true
