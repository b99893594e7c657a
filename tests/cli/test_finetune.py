import csv
import subprocess
import sys

import pytest
import torch
from lgp_robust.callbacks.seeding import SeedBatches
from lightning.pytorch import Callback, Trainer
from torch.utils.data import DataLoader

import lgp_robust
from lgp_robust import AttackCallback, DetectionDataModule, LGPFast, RobustnessModule, read_dataset
from lgp_robust.attacks import Attack
from lgp_robust.attacks.baselines import PGD
from lgp_robust.cli import main
from lgp_robust.cli.configs import recipes
from lgp_robust.structures import Batch, Sample
from tests import toy
from tests.running import ROOT, read

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Dropless(toy.Toy):
    """Dropout on the logits leaves nothing to learn from. Its weight is frozen: at this scale Adam would wreck it."""

    def __init__(self):
        super().__init__()
        self.body[2].p = 0.0
        self.body[0].weight.requires_grad_(False)


@pytest.fixture
def data(tmp_path):
    return toy.write_coco(tmp_path / "train", {f"{seed}.png": toy.scene(seed, count=6) for seed in range(12)})


@pytest.fixture
def finetune(data, tmp_path):
    torch.save(toy.Toy().state_dict(), start := tmp_path / "start.pth")

    def words(*more, out="out"):
        given = ["--model", "python:tests.toy.saved", "--checkpoint", start, "--data", data, "--out", tmp_path / out]
        return ["finetune", *map(str, [*given, "--steps", "12", "--rounds", "3", "--batch-size", "2", *more])]

    def run(*more, out="out", status=0):
        assert main(words(*more, out=out)) == status
        return torch.load(tmp_path / out / "model.pth") if status == 0 else None

    run.words = words
    return run


def test_training_on_attacked_images_hardens_and_ordinary_training_does_not(data, tmp_path, capsys):
    options = {"budget": "linf:5", "steps": 40, "rounds": 2, "learning_rate": 0.3, "precision": "32"}
    hardened, plain = (
        lgp_robust.finetune(Dropless(), data, tmp_path / name, attack, **options)
        for name, attack in (("hard", LGPFast(steps=5)), ("plain", "none"))
    )
    assert (hardened.before.adversarial.map50, hardened.after.adversarial.map50, hardened.after.clean.map50) == (
        0,
        1,
        1,
    )
    assert (plain.after.adversarial.map50, plain.after.clean.map50) == (0, 1)
    assert [each.step for each in hardened.history] == [0, 20, 40]
    assert "neither trained nor chosen on" in capsys.readouterr().out
    summary = read(tmp_path / "hard/training.json")
    assert summary["test_images"] == list(hardened.after.per_image)
    assert not set(summary["test_images"]) & set(summary["validation_images"])
    with next((tmp_path / "hard/logs").rglob("metrics.csv")).open() as log:
        assert {"train/loss", "val/clean/map50", "val/adversarial/map50"} <= set(next(csv.reader(log)))


def test_held_out_images_are_never_trained_on(finetune, tmp_path, monkeypatch):
    names, step = set(), RobustnessModule.training_step
    monkeypatch.setattr(
        RobustnessModule, "training_step", lambda *a: names.update(s.name for s in a[1].samples) or step(*a)
    )
    finetune("--hold-out", "0.34")
    summary = read(tmp_path / "out/training.json")
    assert (len(names), len(summary["validation_images"]), len(summary["test_images"])) == (8, 2, 2)
    assert len(names | {*summary["validation_images"], *summary["test_images"]}) == 12


@pytest.mark.parametrize(
    "words",
    [
        ["--accumulate", "2", "--share", "0.5", "--budget-warmup", "0.8", "--attack", "lgp-fast", "--attack", "afog"],
        ["--attack", "pgd", "--replay", "2", "--crop", "32", "--turn", "quarter", "--freeze-norms", "false"],
    ],
    ids=["mixed", "free"],
)
def test_a_resumed_run_equals_an_unbroken_one(finetune, tmp_path, monkeypatch, words):
    words = [*words, "--clean-floor", "0", "--learning-rate", "1e-3"]
    unbroken, batches, seed = finetune(*words, out="unbroken"), [], SeedBatches.on_train_batch_start

    def dying(*given):
        batches.append(1)
        if len(batches) in (7, 12):
            raise KeyboardInterrupt
        seed(*given)

    monkeypatch.setattr(SeedBatches, "on_train_batch_start", dying)
    for _ in range(2):
        finetune(*words, status=2)
        assert not (tmp_path / "out/model.pth").exists()
    torch.testing.assert_close(finetune(*words), unbroken, rtol=0, atol=0)
    assert len(batches) == 7 + 5 + 4
    assert read(tmp_path / "out/training.json") == read(tmp_path / "unbroken/training.json")
    assert not torch.equal(unbroken["body.0.bias"], toy.Toy().body[0].bias)


@pytest.mark.parametrize("attack", [LGPFast(budget="linf:2"), PGD(steps=2)], ids=["candidates", "loss"])
def test_the_attack_leaks_nothing_into_gradients_or_statistics(toy_data, attack):
    """Training with the callback equals training, without it, on the images that it made."""
    seen = []

    class Record(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            seen.append(Batch([Sample(each.name, each.image.clone(), each.objects) for each in batch.samples]))

    def trained(loader, *callbacks):
        victim = toy.Toy().train()
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer = Trainer(max_epochs=1, accumulate_grad_batches=2, callbacks=[SeedBatches(0), *callbacks], **quiet)
        trainer.fit(RobustnessModule(victim), loader)
        return victim.state_dict()

    loader = DetectionDataModule(read_dataset(toy_data).for_model(toy.CLASSES, toy.Toy().box_type)).train_dataloader()
    attacked = trained(loader, AttackCallback(attack), Record())
    torch.testing.assert_close(attacked, trained(DataLoader(seen, batch_size=None)), rtol=0, atol=0)
    assert attacked["body.1.num_batches_tracked"] == 5
    assert not torch.equal(attacked["body.1.running_mean"], trained(loader)["body.1.running_mean"])


def test_attacks_take_turns_on_a_share_of_the_images(finetune, monkeypatch):
    calls, run = [], Attack.run
    monkeypatch.setattr(Attack, "run", lambda *a: calls.append((a[0].name, str(a[0].bound), len(a[2]))) or run(*a))
    finetune("--attack", "cwa", "--attack", "pgd", "--share", "0.5", "--budget", "linf:3", "--budget-warmup", "0.25")
    training = [call for call in calls if call[0] != "lgp-fast"]
    assert training[:4] == [("cwa", "linf:1", 1), ("pgd", "linf:2", 1), ("cwa", "linf:3", 1), ("pgd", "linf:3", 1)]
    assert len(training) == 12


def test_replay_moves_the_noise_with_each_backward_pass(finetune, monkeypatch):
    seen, step = [], RobustnessModule.training_step
    monkeypatch.setattr(RobustnessModule, "training_step", lambda *a: seen.append(a[1].samples[0]) or step(*a))
    monkeypatch.setattr(toy, "Toy", Dropless)
    finetune("--attack", "pgd", "--attack.step-size", "1", "--replay", "4", "--budget", "linf:2")
    assert [round(255 * (each.image - each.clean).abs().max().item()) for each in seen[:4]] == [0, 1, 2, 2]
    assert torch.equal(seen[0].clean, seen[3].clean)
    victim, objects = toy.Toy(), [seen[0].objects]
    assert victim.loss([seen[3].image], objects).total > victim.loss([seen[0].image], objects).total


def test_two_processes_train_as_one_with_twice_the_batch(data, tmp_path):
    words = ["--model", "python:tests.cli.test_finetune.Dropless", "--data", str(data), "--steps", "6", "--rounds", "2"]
    words += ["--learning-rate", "0.05", "--precision", "32", "--clip", "0"]
    command = [sys.executable, "scripts/finetune.py", *words, "--devices", "2", "--batch-size", "1"]
    subprocess.run([*command, "--out", tmp_path / "two"], cwd=ROOT, check=True, timeout=300)
    assert main(["finetune", *words, "--batch-size", "2", "--out", str(tmp_path / "one")]) == 0
    two, one = (torch.load(tmp_path / name / "model.pth")["body.0.bias"] for name in ("two", "one"))
    torch.testing.assert_close(two, one, atol=1e-3, rtol=0)
    assert (one + 8).abs().min() > 0.02


def test_the_starting_weights_and_an_earlier_result_are_never_overwritten(finetune, tmp_path, capsys):
    first = finetune()
    saved = (tmp_path / "out/model.pth").read_bytes()
    finetune("--checkpoint", tmp_path / "out/model.pth", status=2)
    assert "choose another --out" in capsys.readouterr().err
    assert not torch.equal(finetune("--seed", "1")["body.0.bias"], first["body.0.bias"])
    assert (tmp_path / "out/previous-1/model.pth").read_bytes() == saved


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--attack", "lgp-fast", "--replay", "2"], "needs pgd"),
        (["--turn", "any"], "needs rotated boxes"),
        (["--attack", "rap"], "region proposal"),
        (["--share", "0"], "--share"),
        (["--steps", "2"], "too few"),
        (["--budget", "linf:1", "--budget", "linf:2"], "one budget"),
        (["--logger", "paper"], "--logger is"),
        (["--learning-rat", "1"], "--learning-rat"),
        (["--val-data", "{data}"], "are training images too"),
        (["--val-data", "{other}", "--test-data", "{other}"], "are validation images too"),
    ],
)
def test_a_mistake_is_refused_before_any_work(finetune, data, tmp_path, capsys, words, cause):
    other = toy.write_coco(tmp_path / "other", {"a.png": toy.scene(99)})
    finetune(*(word.format(data=data, other=other) for word in words), status=2)
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("recipe", [name for name in recipes() if name.startswith("finetune/")])
def test_every_recipe_runs_and_its_config_repeats_it(finetune, tmp_path, recipe):
    first = finetune("--config", f"configs/{recipe}.yaml", "--crop", "48", "--turn", "quarter", "--steps", "24")
    assert main(["finetune", "--config", f"{tmp_path}/out/config.yaml", "--out", f"{tmp_path}/again"]) == 0
    torch.testing.assert_close(torch.load(tmp_path / "again/model.pth"), first, rtol=0, atol=0)
    assert not torch.equal(first["body.0.bias"], toy.Toy().body[0].bias)
