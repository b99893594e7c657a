"""What fine-tuning gains, beside controls that get the same training time.

    python -m benchmarks.hardening [MODEL[:TEST] ...]    # without arguments: everything, in about four core-hours
    python -m benchmarks.hardening examples              # how hard the training attacks' images are

Models and results are kept in runs/hardening, and what is there already is not made again.
"""

import functools
import importlib.resources
import itertools
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
import yaml
from lightning.pytorch.loggers.logger import DummyLogger

import lgp_robust
from benchmarks import common, dense
from lgp_robust.analysis.stored import RESULTS, Run
from lgp_robust.attacks import Attack, LGPFast, NoAttack
from lgp_robust.attacks.baselines import PGD
from lgp_robust.data import Dataset
from lgp_robust.data.augmentation import Augmentation
from lgp_robust.training.batches import Batches
from lgp_robust.training.holdout import divided

ROOT = Path("runs/hardening")
BUDGET = "linf:2"
RECIPE = yaml.safe_load((importlib.resources.files("lgp_robust.configs") / "finetune/oriented_rcnn.yaml").read_text())
# Each validates once, at its end. The weights there are those that several rounds would lead to.
_BRIEF = {"rounds": 1, "val_limit": 1}
_PGD, _LGP = PGD(budget=BUDGET, steps=2, random_start=True), LGPFast(budget=BUDGET, steps=3, overtime=1)


class Model(NamedTuple):
    """How a model is trained, where it is, and what it is tested by."""

    tests: tuple[str, ...]
    attack: str | Attack | None = None
    steps: int = 0
    dense: bool = False


# The steps of clean, pgd and lgp were chosen to take the same time, on one thread.
MODELS = {
    "original": Model(("lgp-fast", "held-out")),
    "clean": Model(("lgp-fast",), "none", 3500),
    "pgd": Model(("worst-case", "held-out", "transfer", "lgp-fast-1x", "lgp-fast-5x", "pgd-1x", "pgd-5x"), _PGD, 1250),
    "lgp": Model(("worst-case", "held-out"), _LGP, 720),
    "pgd-short": Model(("held-out",), _PGD, 720),
    "lgp-half": Model(("held-out",), _LGP, 360),
    "fcos": Model(("worst-case",), dense=True),
    "fcos-pgd": Model(("worst-case",), _PGD, 1250, dense=True),
}


class Stopwatch(DummyLogger):
    """Processor time from the first logged training step to the last."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if any(name.startswith("train") for name in metrics):
            self.times.append(time.process_time())


def weights(name: str) -> tuple[str, Path]:
    """The model's spec and checkpoint, once it is trained."""
    model, stem = MODELS[name], common.assets() / "models/oriented_rcnn_r18_dota"
    spec = "python:benchmarks.dense.fcos" if model.dense else f"mmrotate:{stem}.py"
    start = dense.CHECKPOINT if model.dense else Path(f"{stem}.pth")
    if model.attack is None:
        return spec, start
    if not (trained := ROOT / name / "model.pth").exists():
        watch, data = Stopwatch(), common.assets() / "data/dota/train"
        recipe = RECIPE | _BRIEF | {"steps": model.steps, "budget": BUDGET, "logger": watch, "progress": False}
        lgp_robust.finetune(spec, data, trained.parent, model.attack, checkpoint=start, **recipe)
        print(f"{name}: {model.steps} steps in {watch.times[-1] - watch.times[0]:.0f} s", flush=True)
    return spec, trained


def held_out() -> Dataset:
    """The scenes of dota/train that no model here is fine-tuned on."""
    return divided(lgp_robust.read_dataset(common.assets() / "data/dota/train"), RECIPE["hold_out"])[1]


def tested(name: str, test: str) -> Run:
    out = ROOT / f"{name}-{test}"
    if not (out / RESULTS).exists():
        spec, checkpoint = weights(name)
        run = functools.partial(lgp_robust.evaluate, spec, checkpoint=checkpoint, out=out, progress=False)
        data = common.small_dota().limited(24) if MODELS[name].dense else common.assets() / "data/dota/val"
        attack, _, times = test.rpartition("-")
        if test == "transfer":
            tested("original", "lgp-fast")
            run(data, "none", saved=ROOT / "original-lgp-fast/images")
        elif test == "held-out":
            run(held_out(), "lgp-fast", budget=BUDGET)
        elif times in ("1x", "5x"):
            kind = LGPFast if attack == LGPFast.name else PGD
            run(common.small_dota().limited(16), kind(budget=BUDGET, steps=kind.steps * int(times[0])))
        else:
            run(data, test, budget=BUDGET, save_images=name == "original")
    return Run.read(out)


def row(name: str, test: str) -> dict[str, str]:
    run = tested(name, test)
    return {
        "model": name,
        "test": test,
        "images": str(run["images"]),
        "clean mAP50": f"{run['clean']['map50']:.3f}",
        "attacked": f"{run['adversarial']['map50']:.3f}",
        "passes": f"{run['cost']['passes_per_image']:.0f}",
        "members": ", ".join(f"{label} {member['map50']:.3f}" for label, member in run["members"].items()),
        "warnings": ", ".join(run["warnings"]),
    }


def examples(name: str) -> dict[str, str]:
    """How much each training attack adds to a model's training loss, on 64 held-out crops."""
    spec, checkpoint = weights(name)
    victim, attacks = lgp_robust.load_victim(spec, checkpoint=checkpoint), (NoAttack(), _LGP, _PGD)
    batches = Batches(held_out().for_model(victim.classes, victim.box_type), Augmentation(RECIPE["crop"]), 4, 16)
    losses = dict.fromkeys(attacks, 0.0)
    for number, attack in itertools.product(range(len(batches)), attacks):
        images, objects = zip(*((each.image, each.objects) for each in batches[number].samples), strict=True)
        attacked = attack(victim, images, objects)
        torch.manual_seed(number)
        with torch.no_grad():
            losses[attack] += float(victim.loss(attacked, objects).total) / len(batches)
    return {"model": name} | {f"loss under {attack.name}": f"{loss:.3f}" for attack, loss in losses.items()}


def main() -> None:
    print(common.hardware())
    if sys.argv[1:] == ["examples"]:
        return common.print_table([examples("original")])
    chosen = [word.partition(":")[::2] for word in sys.argv[1:] or MODELS]
    return common.print_table(
        [row(name, each) for name, test in chosen for each in ([test] if test else MODELS[name].tests)]
    )


if __name__ == "__main__":
    main()
