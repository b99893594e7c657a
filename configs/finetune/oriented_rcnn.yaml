# The default recipe, sized for a small Oriented R-CNN and a few hundred aerial images on two CPU cores.
crop: 256
steps: 1250
rounds: 2
learning_rate: 3e-4
hold_out: 0.1
