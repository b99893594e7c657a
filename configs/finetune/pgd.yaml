# PGD training on the detector's own loss.
attack: {name: pgd, steps: 2, random_start: true}
