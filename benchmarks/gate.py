"""How often the gate is wrong, and how long it takes, on simulated runs.

python -m benchmarks.gate
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from scipy.optimize import brentq

from benchmarks import common
from lgp_robust.analysis.resampling import rankings_of
from tests.simulated import Simulated, outcome, world

REPEATS = 200


def error_rates() -> None:
    large = world(0, 4000)

    def map50(strength: float) -> float:
        return rankings_of(Simulated(large, 0, strength).run, "adversarial").map50()[0]

    level, rows = map50(0), []
    for drop in (0, 0.05, 0.1):
        strength = drop and brentq(lambda each, drop=drop: level - map50(each) - drop, 0, 2, xtol=0.005)
        for images in (25, 50, 150):
            # Other seeds than the tests'.
            counts = Counter(outcome(seed, strength, images) for seed in range(1000, 1000 + REPEATS))
            shares = {
                name: f"{counts[key] / REPEATS:.1%}"
                for name, key in (("passed", True), ("failed", False), ("refused", None))
            }
            rows.append({"true drop": f"{drop:g}", "images": str(images), **shares})
    print(f"From a mAP50 of {level:.2f}, with --max-drop 0.05, {REPEATS} repeats each:")
    common.print_table(rows)


def time_taken() -> None:
    """COCO val2017's size: 5,000 images, 80 classes, and about 100 detections an image."""
    scenes = world(0, 5000, 80)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{seed}.json") for seed in range(2)]
        for seed, path in enumerate(paths):
            path.write_text(Simulated(scenes, seed, misses=97, classes=80).to_json())
        start = time.perf_counter()
        program = [sys.executable, "-c", "import sys; from lgp_robust.cli import main; sys.exit(main())"]
        subprocess.run([*program, "gate", paths[0], "--baseline", paths[1]], check=True)
        print(f"The command took {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    time_taken()
    error_rates()
