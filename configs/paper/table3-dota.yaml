# Table III on DOTA: PGD at four budgets, against LGP.
model: mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota
attack:
  - {name: pgd-reg, budget: "linf:1"}
  - {name: pgd-reg, budget: "linf:2"}
  - {name: pgd-reg, budget: "linf:4"}
  - {name: pgd-reg, budget: "linf:8"}
  - lgp
  - {name: lgp, label: lgp-150, steps: 150}
resize: none
unrounded: true
