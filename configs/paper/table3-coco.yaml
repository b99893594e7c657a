# Table III on COCO: PGD at four budgets, against LGP.
model: mmdet:faster-rcnn_r50_fpn_1x_coco
attack:
  - {name: pgd-reg, budget: "linf:2"}
  - {name: pgd-reg, budget: "linf:3"}
  - {name: pgd-reg, budget: "linf:4"}
  - {name: pgd-reg, budget: "linf:8"}
  - lgp
  - {name: lgp, label: lgp-150, steps: 150}
resize: none
unrounded: true
