# Training on a short, bounded LGP: two steps, and a pass to choose the better.
attack: {name: lgp-fast, steps: 3, overtime: 1}
