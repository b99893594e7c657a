"""The manual's commands and snippets run as written, with the toy detector and its data in place of the reader's."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import yaml
from torch.utils.data import DataLoader

import lgp_robust
from lgp_robust.cli import division, finetuning, main, parts
from tests import toy
from tests.running import ROOT
from tests.zoo.torchvision import make_fcos

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# tests/victims/test_custom.py runs that page, on a real TorchScript model.
RUN = [page for page in PAGES if re.search("```(sh|python)", page.read_text()) and page.name != "custom-victims.md"]

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def scenes(seeds):
    return {f"{seed}.png": toy.scene(seed, count=6) for seed in seeds}


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Any model is the toy, with a person and a car for its first two colours, and any data is its scenes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(toy, "CLASSES", ("person", "car", "blue"))
    train, val = (
        toy.write_coco(tmp_path / name, scenes(seeds)) for name, seeds in (("t", range(8)), ("v", range(8, 20)))
    )
    with monkeypatch.context() as renamed:
        renamed.setattr(toy, "CLASSES", ("pedestrian", "van", "cone"))
        foreign = toy.write_coco(tmp_path / "f", scenes(range(2)))
    read = lgp_robust.read_dataset

    def data(path, **_):
        return read(train if "train" in str(path) else foreign if str(path) == "labels.json" else val)

    for module in (parts, division, lgp_robust, lgp_robust.data):
        monkeypatch.setattr(module, "read_dataset", data)
    monkeypatch.setattr(
        parts, "load_victim", lambda model, **_: model if isinstance(model, torch.nn.Module) else toy.Proposing()
    )
    # Thousands of steps on large crops would show no more.
    real = finetuning._finetune
    short = {"steps": 8, "rounds": 1, "crop": None, "turn": None, "devices": 1}
    monkeypatch.setattr(finetuning, "_finetune", lambda *a: real(*a[:3], finetuning.replace(a[3], **short), *a[4:]))
    images, targets = zip(*scenes(range(2)).values(), strict=True)
    model = toy.Proposing()
    loaders = {"YOLO": Mock(return_value=model), "mmdet": Mock(**{"apis.init_detector.return_value": model})}
    return {"lgp_robust": lgp_robust, "model": model, "victim": model, "images": images, "targets": targets, **loaders}


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_a_pages_commands_and_snippets_run_in_order(page, stand_ins):
    ran = 0
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, stand_ins)
            for name in [name for name in stand_ins if name.startswith("test_")]:
                stand_ins.pop(name)()
            ran += 1
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if command := re.match(r"lgp-robust (.*)|python scripts/(\w+)\.py(.*)", line):
                assert main(shlex.split(" ".join(filter(None, command.groups())), comments=True)) == 0, line
                ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else ()
        anchors = {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}
        broken += [f"{path}#{anchor}"] * (not target.exists() or anchor not in anchors)
    assert broken == []


def test_the_workflow_passes_an_unchanged_model_and_fails_a_weaker_one(tmp_path):
    workflow = yaml.safe_load((ROOT / "docs/examples/robustness.yml").read_text())
    attack, gate = (step["run"] for step in workflow["jobs"]["gate"]["steps"] if step.get("run", "").startswith("lgp"))
    data = toy.write_coco(tmp_path / "data", scenes(range(40)))
    for name, bias in (("deployed", -8), ("weaker", -14.8)):
        (tmp_path / f"{name}.py").write_text(f"from tests.toy import Biased\nbuild = lambda: Biased({bias})")
    baseline = ["--model", f"python:{tmp_path}/deployed.py:build", "--data", str(data), "--out", f"{tmp_path}/base"]
    assert main(["evaluate", "--config", "ci", *baseline]) == 0
    variables = {"DATA": data, "BASELINE": tmp_path / "base/results.json", "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    variables |= {"PYTHONPATH": ROOT, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for name, status, word in (("deployed", 0, "passed"), ("weaker", 1, "failed")):
        environment = os.environ | variables | {"MODEL": f"python:{name}.py:build"}
        assert subprocess.run(["bash", "-ec", f"{attack}\n{gate}"], cwd=tmp_path, env=environment).returncode == status
        assert f"gate {word}" in (tmp_path / "summary").read_text()


def test_the_example_trains_a_users_own_module_on_attacked_images(tmp_path):
    rows = [(image, {"boxes": each.boxes, "labels": each.labels + 1}) for image, each in scenes(range(2)).values()]
    loader = DataLoader(rows, 2, collate_fn=lambda rows: tuple(map(list, zip(*rows, strict=True))))
    model, seen = make_fcos(4), []
    model.transform.register_forward_pre_hook(lambda module, given: seen.append(given[0]) if module.training else None)
    train = runpy.run_path(ROOT / "docs/examples/own_module.py")["train"]
    options = {"max_epochs": 1, "default_root_dir": tmp_path, "logger": False, "num_sanity_val_steps": 0}
    best = train(model, ["__background__", *toy.CLASSES], loader, loader, **options)
    assert torch.load(best)["state_dict"].keys() == {f"model.{key}" for key in model.state_dict()}
    assert [round(255 * (one - other).abs().max().item()) for one, (other, _) in zip(seen[0], rows, strict=True)] == [
        2,
        0,
    ]
