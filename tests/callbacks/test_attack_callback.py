import pytest
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from lgp_robust import LGP, AttackCallback, DetectionDataModule, RobustnessModule, read_dataset
from lgp_robust.errors import InputError
from tests.toy import CLASSES, Fragile, Toy, scene, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def trainer(*callbacks, **options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(accelerator="cpu", callbacks=list(callbacks), max_epochs=1, **quiet, **options)


@pytest.fixture
def data(toy_data):
    return DetectionDataModule(read_dataset(toy_data).for_model(CLASSES, Toy().box_type), batch_size=2)


class Caching(Toy):
    """Keeps a tensor from its first call, as Hugging Face's DETRs do."""

    gain = None

    def forward(self, images):
        if self.gain is None:
            self.gain = torch.ones(())
        return super().forward(images * self.gain)


@pytest.mark.parametrize(("run", "stage"), [("validate", "val"), ("test", "test"), ("fit", "val")])
def test_works_under_a_default_trainer(data, run, stage):
    lightning = trainer(AttackCallback(LGP(), stages=["validate", "test"]), limit_train_batches=1)
    getattr(lightning, run)(RobustnessModule(Caching()), datamodule=data)
    assert lightning.callback_metrics[f"{stage}/clean/map50"] == 1
    assert lightning.callback_metrics[f"{stage}/adversarial/map50"] == 0


def test_predict_sees_attacked_images_even_after_a_clean_run_in_inference_mode(data):
    module = RobustnessModule(Caching())

    def confident(lightning):
        batches = lightning.predict(module, datamodule=data)
        return sum(int((found["scores"] > 0.5).sum()) for batch in batches for found in batch)

    assert confident(trainer()) == 10
    assert confident(trainer(AttackCallback(LGP()))) == 0


class Keep(Callback):
    def __init__(self):
        self.images = []

    def on_test_batch_end(self, trainer, module, outputs, batch, *_):
        self.images += [sample.image for sample in batch.samples]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_changes_nothing(data, precision):
    plain, mixed = Keep(), Keep()
    trainer(AttackCallback(LGP()), plain).test(RobustnessModule(Toy()), data)
    # Lightning swaps float16 for bfloat16 on a CPU, so an outer autocast stands in for it.
    with torch.autocast("cpu", torch.float16, enabled=precision == "16-mixed"):
        trainer(AttackCallback(LGP()), mixed, precision=precision).test(RobustnessModule(Toy()), data)
    assert len(mixed.images) == 5
    assert all(map(torch.equal, plain.images, mixed.images))


def test_an_attack_during_training_leaves_norms_modes_and_flags(data):
    victim = Toy().train()
    victim.body[0].bias.requires_grad_(False)
    states, changed = [], []

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            states.append(snapshot(victim))
            changed.extend(not torch.equal(s.image, s.clean) for s in batch.samples if s.clean is not None)

    class WatchAgain(Watch):
        pass

    trainer(Watch(), AttackCallback(LGP(steps=3)), WatchAgain(), limit_val_batches=0).fit(
        RobustnessModule(victim), data
    )
    assert states[0::2] == states[1::2]
    assert states[0] != states[2]
    assert changed[0]


class Theirs(LightningModule):
    def __init__(self, victim):
        super().__init__()
        self.victim, self.confident = victim, []

    def test_step(self, batch, batch_idx):
        images = batch["images"] if isinstance(batch, dict) else batch[0]
        self.confident += [len(found.confident(0.5)) for found in self.victim.detect([each[:] for each in images])]


def loader(collate, spoil=False):
    rows = [(image, {"boxes": objects.boxes, "labels": objects.labels}) for image, objects in map(scene, range(2))]
    if spoil:
        rows[1][0][:, 0, 0] = 1
    return DataLoader(rows, batch_size=2, collate_fn=lambda rows: collate(*zip(*rows, strict=True)))


@pytest.mark.parametrize(
    "collate",
    [
        lambda images, targets: (list(images), list(targets)),
        lambda images, targets: (images, targets),
        lambda images, targets: [images, targets],
        lambda images, targets: (torch.stack(images), targets),
        lambda images, targets: {"images": torch.stack(images), "targets": targets},
    ],
    ids=["lists", "torchvision's tuples", "list of tuples", "stack", "dict"],
)
def test_a_users_own_module_and_batches(collate):
    module, batches = Theirs(Toy()), loader(collate)
    trainer(AttackCallback(LGP())).test(module, batches)
    assert module.confident == [0, 0]
    assert torch.equal(batches.dataset[0][0], scene(0)[0])


def test_a_tuple_of_images_that_were_loaded_in_inference_mode():
    module = Theirs(Toy())
    trainer(AttackCallback(LGP())).test(
        module, loader(lambda images, targets: (tuple(map(torch.clone, images)), targets))
    )
    assert module.confident == [0, 0]


def test_an_epoch_without_an_attack_claims_none(data):
    module, lightning = RobustnessModule(Toy()), trainer(AttackCallback(LGP(), stages=["validate"]))
    assert lightning.validate(module, data, verbose=False)[0]["val/adversarial/map50"] == 0
    assert lightning.test(module, data, verbose=False)[0].keys() == {"test/clean/map", "test/clean/map50"}
    assert "attack" not in module.results.settings


def test_a_failure_in_a_users_own_module_is_raised():
    with pytest.raises(RuntimeError, match="cannot take"):
        trainer(AttackCallback(LGP())).test(Theirs(Fragile()), loader(lambda *parts: list(parts), spoil=True))


def test_a_module_without_a_victim_is_refused():
    with pytest.raises(InputError, match="victim"):
        trainer(AttackCallback(LGP())).test(Theirs(None), loader(lambda *parts: list(parts)))
