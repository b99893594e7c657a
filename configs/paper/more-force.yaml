# Section V-E: a heavier attack loss, and clipping in place of the Limiter.
model: mmdet:faster-rcnn_r50_fpn_1x_coco
attack:
  - lgp
  - {name: lgp, label: summed, box_terms: sum}
  - {name: lgp, label: weight-10, attack_weight: 10}
  - {name: lgp, label: clipped, distance_weight: 0, budget: "linf:4"}
resize: none
unrounded: true
