import json
import re
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from xml.etree import ElementTree

import pytest
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.optim import SGD
from torch.utils.data import DataLoader

import lgp_robust
from lgp_robust import AttackCallback, Gate, GateCallback, LGPFast, Robustness, RobustnessModule, assert_robust
from lgp_robust.analysis.resampling import rankings_of
from lgp_robust.cli import main
from lgp_robust.errors import GateFailedError, InputError
from tests import toy
from tests.simulated import Simulated, outcome, world

RELEASED = Path(__file__).with_name("results-0.1.0.json")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def test_an_unchanged_model_passes_and_twice_the_allowed_drop_is_caught():
    large = world(0, 4000)
    before, after = (rankings_of(Simulated(large, 0, strength).run, "clean").map50()[0] for strength in (0, 0.495))
    assert before - after == pytest.approx(0.1, abs=0.005)
    unchanged, weaker = ([outcome(seed, strength) for seed in range(100)] for strength in (0, 0.495))
    assert unchanged.count(True) >= 95
    assert weaker.count(False) >= 90


def test_a_sample_too_small_is_refused_with_a_size_that_works():
    few = Simulated(world(0, 12), 0)
    with pytest.raises(InputError, match="too few") as refusal:
        Gate(baseline=few).judge(few)
    needed = int(re.search(r"about (\d+) images", str(refusal.value))[1])
    enough = Simulated(world(0, round(1.3 * needed)), 0)
    assert Gate(baseline=enough).judge(enough).passed


def test_many_tiles_of_few_scenes_are_too_few():
    tiles = Simulated(world(0, 300), 0, name=lambda number: f"P{number % 4}__1024__{number}___0.png")
    with pytest.raises(InputError, match=r"300 images \(4 independent\)"):
        Gate(baseline=tiles).judge(tiles)


def test_a_baseline_already_below_the_allowed_drop_is_refused_with_a_budget():
    blind = Simulated(world(0), 0, 5)
    with pytest.raises(InputError, match=r"could not fail.*linf:1"):
        Gate(baseline=blind).judge(blind)


def spoiled(change):
    run = Simulated(world(0), 0)
    change(run.content)
    return run


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda run: run.update(complete=False, failures={"a": "b"}), "unfinished"),
        (lambda run: run["settings"].update(budget=None), "no budget"),
        (lambda run: run["settings"].update(budget="linf:1"), "budget is linf:[12], not"),
        (lambda run: run["settings"].update(unrounded=True), "unrounded is"),
        (lambda run: run["settings"].update(only_classes=["1"]), "only_classes is"),
        (lambda run: run["settings"]["attack"].update(name="pgd"), "attack is"),
        (lambda run: run["settings"]["attack"].update(name="noise"), "says nothing"),
        (lambda run: run["settings"]["attack"].update(steps=1), "attack.steps is"),
        (lambda run: run["settings"].update(saved="images"), "saved images is"),
        (lambda run: run.update(control={"chosen": {"objects": 3}}), "objects aimed at is"),
        (lambda run: run.update(labels="model"), "no labels"),
        (lambda run: run["settings"]["attack"].update(name="worst-case"), "outside evaluate"),
        (lambda run: run.update(attack_version=7), "version is"),
        (lambda run: run["per_image"]["3.png"].update(digest="0"), "149 have the same pixels"),
        (lambda run: run["per_image"].pop("3.png"), "in its data"),
        (lambda run: run["quality"].update(changed=0), "nothing was attacked"),
        (lambda run: run.update(schema_version=99), "upgrade"),
        (lambda run: run.pop("per_image"), "lacks per_image"),
    ],
)
def test_a_run_or_baseline_that_cannot_be_judged_is_refused(change, cause):
    pair = spoiled(change), Simulated(world(0), 0)
    for run, baseline in (pair, pair[::-1]):
        with pytest.raises(InputError, match=cause):
            Gate(baseline=baseline).judge(run)


def test_renamed_images_and_another_seed_are_the_same_data():
    renamed = Simulated(world(0), 0, name=lambda number: f"other/{999 - number}.jpg")
    renamed.content["settings"]["seed"] = 5
    (check,) = Gate(baseline=Simulated(world(0), 0)).judge(renamed).checks
    assert (check.estimate.value, check.estimate.error) == pytest.approx((0, 0), abs=1e-3)


@pytest.mark.parametrize(
    "limits", [{}, {"min_clean_map50": 0.5}, {"min_map50": 0}, {"min_map50": 30}, {"min_map50": 0.1, "max_drop": 0.1}]
)
def test_limits_that_could_not_fail_or_pass_are_refused(limits):
    with pytest.raises(InputError):
        Gate(**limits)


@pytest.fixture
def many_scenes(tmp_path):
    return toy.write_coco(tmp_path / "many", {f"{seed}.png": toy.scene(seed, count=6) for seed in range(24)})


def test_the_command_gives_status_0_1_and_2_and_its_files_say_the_same(evaluate, many_scenes, tmp_path, capsys):
    for name, bias in (("hard", -6), ("soft", -8)):
        words = "--model", "python:tests.toy.Biased", "--model.bias", bias, "--attack", "lgp-fast", "--budget", "linf:4"
        evaluate(*words, out=name, data=many_scenes)
    junit, markdown = tmp_path / "ci/junit.xml", tmp_path / "ci/summary.md"

    def gate(run, *words):
        status = main(["gate", *map(str, [tmp_path / run, *words, "--junit", junit, "--markdown", markdown])])
        suite = ElementTree.parse(junit).find("testsuite")
        return status, suite.get("failures"), suite.get("errors"), markdown.read_text().split()[3]

    capsys.readouterr()
    assert gate("soft/results.json", "--baseline", tmp_path / "hard") == (1, "1", "0", "failed")
    assert "drop in attacked mAP50 is 1.000 (95% interval 1.000 to 1.000)" in capsys.readouterr().out
    assert gate("hard", "--baseline", tmp_path / "hard", "--min-map50", "0.9") == (0, "0", "0", "passed")
    assert gate("hard", "--baseline", tmp_path / "soft") == (2, "0", "1", "refused")
    assert gate("soft", "--min-map50", "0.1", "--min-clean-map50", "0.9") == (1, "1", "0", "failed")
    assert gate("hard", "--min-map50", "5%") == (2, "0", "1", "refused")
    assert gate("absent", "--min-map50", "0.1") == (2, "0", "1", "refused")
    (tmp_path / "cut.json").write_bytes((tmp_path / "hard/results.json").read_bytes()[:-40])
    assert gate("cut.json", "--min-map50", "0.1") == (2, "0", "1", "refused")


def test_the_users_text_stays_text(tmp_path):
    run = Simulated(world(0), 0)
    run.content["settings"]["model"] = {"name": "<script>a|b *c* \x01"}
    (tmp_path / "run.json").write_text(run.to_json(), encoding="utf-8-sig")
    files = ["--junit", f"{tmp_path}/a.xml", "--markdown", f"{tmp_path}/a.md"]
    assert main(["gate", f"{tmp_path}/run.json", "--min-map50", "0.9", *files]) == 1
    assert "<script>a|b" in ElementTree.parse(tmp_path / "a.xml").find(".//failure").text
    assert "&#60;script&#62;a&#124;b &#42;c&#42;" in (tmp_path / "a.md").read_text()


def test_the_first_releases_results_are_a_baseline_and_make_a_report(many_scenes, tmp_path):
    options = {"budget": "linf:3", "limit": 10, "progress": False}
    same, weaker = (lgp_robust.evaluate(toy.Biased(bias), many_scenes, "lgp", **options) for bias in (-8, -10))
    assert_robust(same, baseline=RELEASED, max_drop=0.2)
    with pytest.raises(AssertionError, match="FAIL"):
        assert_robust(weaker, baseline=RELEASED, max_drop=0.2)
    assert main(["report", str(RELEASED), "--out", str(tmp_path)]) == 0
    assert (
        f"to {json.loads(RELEASED.read_text())['adversarial']['map50']:.3f}" in (tmp_path / "report.html").read_text()
    )


def test_gate_and_report_do_not_import_torch(tmp_path):
    program = "import sys; from lgp_robust.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    for words in (["gate", RELEASED, "--min-map50", "0.1"], ["report", RELEASED, "--out", tmp_path]):
        subprocess.run([sys.executable, "-c", program, *words], check=True)


class Theirs(LightningModule):
    """Training raises the toy's bias by 1 an epoch, which makes it harder to blind."""

    def __init__(self, bias):
        super().__init__()
        self.victim = toy.Biased(bias)
        self.robustness = Robustness(self.victim, LGPFast(budget="linf:4"))

    def training_step(self, batch, _):
        return -self.victim.body[0].bias.sum()

    def configure_optimizers(self):
        return SGD(self.parameters(), lr=1)

    def validation_step(self, batch, _):
        self.robustness.update(*batch)
        self.log("robust", self.robustness)


def loader():
    return DataLoader(
        [toy.scene(seed) for seed in (0, 1, 1)], 3, collate_fn=lambda rows: tuple(zip(*rows, strict=True))
    )


def test_the_metric_is_logged_and_checkpointed_on(tmp_path):
    module, saver = Theirs(-9.0), ModelCheckpoint(tmp_path, "{epoch}-{robust}", monitor="robust", mode="max")
    gate = GateCallback(Gate(min_map50=0.5))
    Trainer(callbacks=[saver, gate], max_epochs=4, **QUIET).fit(module, loader(), loader())
    # Four levels take 8 from a logit of 12 + bias, which has to end under -2.94.
    assert Path(saver.best_model_path).name == "epoch=2-robust=1.0.ckpt"
    assert gate.verdict is None
    assert not any(key.startswith("robustness") for key in module.state_dict())


def test_the_metric_counts_a_repeated_image_once_and_needs_a_budget():
    metric = Theirs(-8.0).robustness
    assert metric(*next(iter(loader()))) == 0
    assert (metric.summary().images, metric.summary().clean.map50) == (2, 1)
    with pytest.raises(InputError, match="budget"):
        Robustness(toy.Toy(), LGPFast())


def test_the_callback_judges_a_metric_or_our_module(toy_data):
    def validate(module, data, *callbacks):
        gate = GateCallback(Gate(min_map50=0.5))
        Trainer(callbacks=[*callbacks, gate], enable_checkpointing=False, **QUIET).validate(module, data, verbose=False)
        return gate.verdict.passed

    data = lgp_robust.DetectionDataModule(lgp_robust.read_dataset(toy_data).for_model(toy.CLASSES, toy.Toy().box_type))
    attack = AttackCallback(LGPFast(budget="linf:4"))
    module = Theirs(-8.0)
    for bias in (-8, -6):
        module.victim.body[0].bias.data.fill_(bias)
        with pytest.raises(GateFailedError) if bias == -8 else nullcontext():
            assert validate(module, loader())
    assert validate(RobustnessModule(toy.Biased(-6.0)), data, attack)
    with pytest.raises(GateFailedError):
        validate(RobustnessModule(toy.Toy()), data, attack)
    with pytest.raises(InputError, match="says nothing"):
        validate(RobustnessModule(toy.Toy()), data)
    with pytest.raises(InputError, match="no batch"):
        validate(module, DataLoader([]))


class Terminated(toy.Toy):
    def forward(self, images):
        signal.raise_signal(signal.SIGTERM)
        return super().forward(images)


@pytest.mark.parametrize("images", [1, 5])
@pytest.mark.parametrize("door", ["evaluate", "callback"])
def test_a_terminated_run_does_not_exit_as_a_success(toy_data, door, images):
    dataset = lgp_robust.read_dataset(toy_data).limited(images)
    callbacks = [AttackCallback(LGPFast(budget="linf:1")), GateCallback(Gate(min_map50=0.5))]
    doors = {
        "evaluate": lambda: lgp_robust.evaluate(Terminated(), dataset, "lgp-fast", progress=False),
        "callback": lambda: Trainer(callbacks=callbacks, **QUIET).validate(
            RobustnessModule(Terminated()),
            lgp_robust.DetectionDataModule(dataset.for_model(toy.CLASSES, lgp_robust.HORIZONTAL)),
        ),
    }
    with pytest.raises(SystemExit) as stop:
        doors[door]()
    assert stop.value.code == 143
