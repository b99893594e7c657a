# Free PGD training with the settings of Li et al., "On the importance of backbone to the adversarial robustness of
# object detectors". They start from an adversarially pretrained backbone, and use linf:4.
attack: pgd
replay: 4
learning_rate: 1e-4
weight_decay: 0.1
backbone_rate: 0.1
freeze_norms: true
