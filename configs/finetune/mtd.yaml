# Zhang and Wang's MTD: train on whichever of a class-loss and a box-loss example is worse.
attack: {name: mtd, steps: 2, random_start: true}
