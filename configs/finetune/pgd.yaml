# PGD training on the detector's own loss, which is the default.
attack: {name: pgd, steps: 2, random_start: true}
