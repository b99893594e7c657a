"""Every feature through every way of calling it, as whole processes, start-up included.

    python -m benchmarks.doors [INPUT ...]

The detector is the tests' toy, one convolution, so nearly all of the time and memory is this package's and its
libraries'. Add a real detector's passes to get a run's time.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

MODEL, BUDGET = "python:tests.toy.Toy", "psnr:60"


class Input(NamedTuple):
    images: int
    size: tuple[int, int]
    objects: int


INPUTS = {
    "usual": Input(6, (480, 640), 7),
    "10x images": Input(60, (480, 640), 7),
    "10x pixels": Input(6, (1520, 2032), 7),
    "100x objects": Input(6, (480, 640), 700),
}


def evaluate(data: str, out: str) -> None:
    import lgp_robust

    lgp_robust.evaluate(MODEL, data, "lgp-fast", budget=BUDGET, progress=False)


def callback(data: str, out: str) -> None:
    import lightning

    import lgp_robust

    victim, dataset, attack = _parts(data)
    trainer = lightning.Trainer(callbacks=[lgp_robust.AttackCallback(attack)], logger=False)
    trainer.validate(lgp_robust.RobustnessModule(victim), lgp_robust.DetectionDataModule(dataset))


def metric(data: str, out: str) -> None:
    import lgp_robust

    victim, dataset, attack = _parts(data)
    robustness = lgp_robust.Robustness(victim, attack)
    for record in dataset.records:
        robustness.update([record.load() / 255], [record.objects])
    robustness.compute()


def attack_alone(data: str, out: str) -> None:
    victim, dataset, attack = _parts(data)
    for record in dataset.records:
        attack(victim, [record.load() / 255], [record.objects])


def finetune(data: str, out: str) -> None:
    import lgp_robust

    lgp_robust.finetune(MODEL, data, f"{out}/python", steps=10, rounds=1, progress=False)


def assert_robust(data: str, out: str) -> None:
    import lgp_robust

    with contextlib.suppress(AssertionError):
        lgp_robust.assert_robust(f"{out}/command", min_map50=1e-9)


def _parts(data: str) -> tuple[Any, Any, Any]:
    import lgp_robust

    victim = lgp_robust.load_victim(MODEL)
    dataset = lgp_robust.read_dataset(data).for_model(victim.classes, victim.box_type)
    return victim, dataset, lgp_robust.LGPFast(budget=BUDGET)


def doors(data: str, out: str) -> dict[str, list[str]]:
    """Each one's arguments to Python. The gate and the report read the first runs' results."""

    def call(function: Callable[[str, str], None]) -> list[str]:
        return ["-c", f"from benchmarks import doors; doors.{function.__name__}({data!r}, {out!r})"]

    command, given = ["-m", "lgp_robust"], ["--model", MODEL, "--data", data]
    attack = ["--attack", "lgp-fast", "--budget", BUDGET]
    training = [*given, "--steps", "10", "--rounds", "1"]
    return {
        "`scripts/evaluate.py`": ["scripts/evaluate.py", *given, *attack, "--out", f"{out}/script"],
        "`lgp-robust evaluate --save-images`": [
            *(*command, "evaluate", *given, *attack),
            *("--save-images", "--out", f"{out}/command"),
        ],
        "`evaluate()`": call(evaluate),
        "`AttackCallback` in a Trainer": call(callback),
        "The `Robustness` metric": call(metric),
        "An attack alone": call(attack_alone),
        "`lgp-robust transfer`": [*command, "transfer", "--source", *given[1:], *attack, "--out", f"{out}/transfer"],
        "`lgp-robust finetune`, 10 steps": [*command, "finetune", *training, "--out", f"{out}/finetune"],
        "`finetune()`, 10 steps": call(finetune),
        "`lgp-robust check`": [*command, "check", *given],
        "`lgp-robust gate`": [*command, "gate", f"{out}/command", "--min-map50", "1e-9"],
        "`assert_robust()`": call(assert_robust),
        "`lgp-robust report`": [*command, "report", f"{out}/command", f"{out}/script", "--out", f"{out}/both.html"],
        "`lgp-robust evaluate --help`": [*command, "evaluate", "--help"],
    }


def measured(arguments: list[str]) -> str:
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        # Status 1 from the gate is a verdict.
        if os.waitstatus_to_exitcode(status) not in (0, int("gate" in arguments)):
            log.seek(0)
            raise SystemExit(f"{arguments} failed:\n{log.read().decode()}")
    return f"{seconds:.1f} s, {usage.ru_maxrss >> 10} MiB"


def write(folder: str, name: str) -> None:
    from tests import toy

    count, size, objects = INPUTS[name]
    toy.write_coco(Path(folder), {f"{seed}.png": toy.scene(seed, size, objects) for seed in range(count)})


def main() -> None:
    rows: dict[str, dict[str, str]] = {}
    for name in sys.argv[1:] or INPUTS:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, as a child's peak memory starts from its parent's.
            measured(["-c", f"from benchmarks import doors; doors.write({folder!r}, {name!r})"])
            for door, arguments in doors(f"{folder}/labels.json", f"{folder}/out").items():
                rows.setdefault(door, {"door": door})[name] = measured(arguments)
    from benchmarks import common

    print(common.hardware())
    common.print_table(list(rows.values()))


if __name__ == "__main__":
    main()
