# Chen, Kung and Chen's CWAT: train on class-wise adversarial examples.
attack: {name: cwa, steps: 2, random_start: true}
