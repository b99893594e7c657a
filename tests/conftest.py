import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from lgp_robust.cli import main
from tests import running, toy

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def assets():
    """The folder of real data and weights, whose terms keep them out of this repository."""
    folder = os.environ.get("LGP_ROBUST_ASSETS")
    if not folder:
        pytest.skip("needs real data: set LGP_ROBUST_ASSETS (see docs/development.md)")
    return Path(folder)


@pytest.fixture
def toy_data(tmp_path):
    """A COCO file of five small scenes in two sizes."""
    scenes = {f"{seed}.png": toy.scene(seed, size=(48, 64) if seed % 2 else (64, 48)) for seed in range(5)}
    return toy.write_coco(tmp_path / "data", scenes)


@pytest.fixture
def evaluate(toy_data, tmp_path):
    """Runs the command on the toy detector, and returns the content of its results file."""

    def run(*words, out="out", status=0, data=toy_data):
        paths = ["--data", data, "--out", tmp_path / out]
        assert main(["evaluate", "--model", running.MODEL, *map(str, (*paths, *words))]) == status
        return running.read(tmp_path / out / "results.json")

    return run
