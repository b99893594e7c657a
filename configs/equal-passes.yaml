# Every attack with 12 passes, at two small budgets.
attack:
  - {name: lgp-fast, steps: 12, overtime: 1}
  - {name: pgd-cls, steps: 12}
  - {name: pgd-reg, steps: 12}
  - {name: cwa, steps: 12}
  - {name: tog-vanishing, steps: 12}
  - {name: tog-fabrication, steps: 12}
  # These spend one pass on the clean detections.
  - {name: tog-mislabeling, steps: 11}
  - {name: tog-untargeted, steps: 11}
  - {name: afog, steps: 11}
  # These are published with 150 and 200 steps, so theirs are longer in proportion.
  - {name: dag, steps: 12, step_size: 6.25}
  - {name: rap, steps: 12, step_size: 364}
  - noise
budget: ["linf:1", "linf:2"]
