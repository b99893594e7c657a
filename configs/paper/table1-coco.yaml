# Table I on COCO: LGP against the baselines.
model:
  - mmdet:faster-rcnn_r50_fpn_1x_coco
  - mmdet:reppoints-moment_r50_fpn-gn_head-gn_1x_coco
attack:
  - pgd-cls
  - pgd-reg
  - {name: dag, budget: "linf:8"}
  - rap
  - cwa
  - {name: tog-vanishing, budget: "linf:4"}  # the table says 16, in a unit that makes it about 3.6 levels
  - lgp
  - {name: lgp, label: lgp-10, steps: 10}
  - {name: lgp, label: lgp-150, steps: 150}
resize: none
unrounded: true
fid: piq
