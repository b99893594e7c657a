# Figure 8: where each variant puts its perturbation. The pictures are in the run's report.html.
model: mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota
attack:
  - {name: lgp, label: a-no-limiter, distance_weight: 0, budget: "linf:8"}
  - {name: lgp, label: b-no-adaptor, limiter: fixed}
  - {name: lgp, label: c-no-assigner, originals: all, release_iou: 0}
  - {name: lgp, label: d-lgp}
limit: 3
resize: none
unrounded: true
