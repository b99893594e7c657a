# Section V-E: more targets per object.
model: mmrotate:roi-trans-le90_r50_fpn_1x_dota
attack:
  - {name: lgp, label: by-iou-5, targets_by_iou: 5}
  - {name: lgp, label: by-iou-25, targets_by_iou: 25}
  - {name: lgp, label: by-iou-50, targets_by_iou: 50}
resize: none
unrounded: true
