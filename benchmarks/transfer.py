"""The transfer matrix between the two detectors that have weights for DOTA, as the paper's Table V.

python -m benchmarks.transfer [IMAGES]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import common, dense
from lgp_robust.cli import main

if __name__ == "__main__":
    stem = common.assets() / "models/oriented_rcnn_r18_dota"
    with tempfile.TemporaryDirectory() as data:
        for record in common.small_dota().limited(int(sys.argv[1]) if sys.argv[1:] else 10).records:
            for file in (record.path, record.path.parents[1] / f"labelTxt/{record.path.stem}.txt"):
                Path(data, file.parent.name).mkdir(exist_ok=True)
                shutil.copy(file, Path(data, file.parent.name))
        sources = [
            "--source",
            f"mmrotate:{stem}.py@{stem}.pth",
            "--source",
            f"python:benchmarks.dense.fcos@{dense.CHECKPOINT}",
        ]
        sys.exit(
            main(["transfer", "--config", "paper/table5-dota", *sources, "--data", data, "--out", "runs/transfer"])
        )
