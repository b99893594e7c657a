"""Adversarial training in your own LightningModule: one callback to attack, and one metric to checkpoint on."""

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lgp_robust import AttackCallback, LGPFast, Robustness, Schedule, load_victim
from lgp_robust.attacks.baselines import PGD


class MyDetector(LightningModule):
    """Batches are torchvision's: a list of images in 0..1, and a list of dicts of boxes and labels."""

    def __init__(self, model, classes):
        super().__init__()
        self.model = model
        # With "__background__" first in classes, the victim's labels are the model's own.
        victim = load_victim(model, classes=classes)
        self.attacking = AttackCallback(
            PGD(budget="linf:2", steps=1, random_start=True), victim, ["train"], schedule=Schedule(share=0.5)
        )
        self.robustness = Robustness(victim, LGPFast(budget="linf:2", steps=6))

    def training_step(self, batch, batch_idx):
        return sum(self.model(*batch).values())

    def validation_step(self, batch, batch_idx):
        self.robustness.update(*batch)
        self.log("robust_map50", self.robustness)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4)


def train(model, classes, train_loader, val_loader, **trainer_options):
    """Returns the path of the most robust checkpoint."""
    module, best = MyDetector(model.train(), classes), ModelCheckpoint(monitor="robust_map50", mode="max")
    Trainer(callbacks=[module.attacking, best], **trainer_options).fit(module, train_loader, val_loader)
    return best.best_model_path
