"""Several runs in one command, aiming an attack, and transfer."""

import io
import json
import shutil

import pytest
import torch
import yaml
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms.functional import to_tensor

import lgp_robust
from lgp_robust.cli import main
from lgp_robust.cli.configs import read_config, recipes
from tests import toy
from tests.running import MODEL, pngs, read


def test_attacks_and_budgets_share_the_clean_pass_and_are_compared(evaluate, tmp_path, capsys, monkeypatch):
    calls, infer = [], toy.Toy.infer
    monkeypatch.setattr(toy.Toy, "infer", lambda *given: calls.append(1) or infer(*given))
    attacks = "--attack", "pgd-cls", "--attack", "noise", "--attack", "rap", "--attack.steps", "5"
    evaluate(*attacks, "--budget", "linf:2", "--budget", "linf:4")
    assert len(calls) == 5 + 4 * 5
    found = {path.parent.name: read(path)["adversarial"]["map50"] for path in (tmp_path / "out").rglob("results.json")}
    assert found == {"pgd-cls-linf2": 1, "pgd-cls-linf4": 0, "noise-linf2": 1, "noise-linf4": 1}
    assert "rap-linf2 was not run: it attacks a region proposal" in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text()
    assert "mAP50 against the budget" in page
    assert "pgd-cls: 0.000" in page
    assert not list((tmp_path / "out").rglob("unfinished"))


def test_only_chosen_classes_are_attacked_and_the_others_are_counted(evaluate, toy_data):
    reds = sum(each["category_id"] == 1 for each in read(toy_data)["annotations"])
    results = evaluate("--attack", "lgp-fast", "--only-classes", "Red")
    assert results["control"] == {
        "chosen": {"objects": reds, "found": reds, "hidden": reds},
        "others": {"objects": 10 - reds, "found": 10 - reds, "hidden": 0},
    }
    assert {name: each["ap50"] for name, each in results["adversarial"]["by_class"].items()} == {
        "red": 0,
        "green": 1,
        "blue": 1,
    }


def test_one_object_is_chosen_by_a_point_and_the_change_stays_on_it(evaluate, toy_data, tmp_path):
    x, y, width, height = map(int, read(toy_data)["annotations"][0]["bbox"])
    points = json.dumps({"0.png": [[x + 3, y + 5]]})
    results = evaluate("--only-objects", points, "--region", "objects", "--save-images")
    assert (results["control"]["chosen"]["hidden"], results["control"]["others"]["hidden"]) == (1, 0)
    assert (results["quality"]["changed"], results["nothing_to_attack"]) == (1, 4)
    saved, clean = (to_tensor(Image.open(folder / "images/0.png")) for folder in (tmp_path / "out", toy_data.parent))
    assert (saved != clean).sum() == (saved != clean)[:, y : y + height, x : x + width].sum() > 0


def test_unrounded_scoring_is_named_and_sees_what_rounding_would_lose(evaluate):
    words = "--attack", "pgd-cls", "--attack.steps", "1", "--attack.step-size", "3.49", "--budget", "linf:4"
    # A logit of 4 falls under logit(0.05) with 3.48 levels.
    rounded, unrounded = evaluate(*words), evaluate(*words, "--unrounded", out="unrounded")
    assert (rounded["adversarial"]["map50"], unrounded["adversarial"]["map50"]) == (1, 0)
    assert unrounded["settings"]["unrounded"]
    assert any("UNROUNDED" in note for note in unrounded["notes"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--only-classes", "mauve"], "'mauve' is not one of"),
        (["--only-objects", '{"9.png": [[1, 1]]}'], "9.png, which is not among"),
        (["--only-objects", '{"0.png": [[999, 1]]}'], "no object lies at"),
        (["--only-classes", "red", "--attack", "tog-vanishing"], "cannot be aimed"),
        (["--attack", "rap"], "region proposal network"),
        (["--unrounded", "--save-images"], "no file can hold"),
        (["--attack", "worst-case"], "needs a budget"),
        (["--attack", "noise", "--attack", "none", "--budget", "linf:1", "--attack.steps", "2"], "--attack.steps"),
        (["--saved", "nowhere"], "0.png: the image is missing"),
    ],
)
def test_a_mistake_is_refused_before_any_work(evaluate, tmp_path, capsys, words, cause):
    evaluate(*words, status=2)
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_saved_detections_give_the_reported_figure_in_pycocotools(evaluate, toy_data, tmp_path):
    results = evaluate("--attack", "tog-fabrication", "--budget", "linf:5", "--save-detections")
    labels = read(toy_data)
    for each in labels["annotations"]:
        each |= {"id": each["id"] + 1, "area": 256, "iscrowd": 0}
    (tmp_path / "whole.json").write_text(json.dumps(labels | {"info": {}}))
    truth = COCO(tmp_path / "whole.json")
    for part in ("clean", "adversarial"):
        scorer = COCOeval(truth, truth.loadRes(str(tmp_path / f"out/detections/{part}.json")), "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
        assert scorer.stats[:2] == pytest.approx([results[part]["map"], results[part]["map50"]])


def test_rotated_detections_are_saved_as_dotas_task_1(tmp_path):
    for folder in ("images", "labelTxt"):
        (tmp_path / "dota" / folder).mkdir(parents=True)
    image = torch.full((48, 64, 3), 120, dtype=torch.uint8)
    image[16:32, 32:48, 2] += 12
    Image.fromarray(image.numpy()).save(tmp_path / "dota/images/P1.png")
    (tmp_path / "dota/labelTxt/P1.txt").write_text("32 16 48 16 48 32 32 32 blue 0\n")
    lgp_robust.evaluate(
        toy.Toy(rotated=True), tmp_path / "dota", "lgp-fast", out=tmp_path / "out", save_detections=True
    )
    name, *numbers = (tmp_path / "out/detections/clean/Task1_blue.txt").read_text().split()
    assert name == "P1"
    assert list(map(float, numbers)) == pytest.approx([0.982, 32, 16, 48, 16, 48, 32, 32, 32], abs=0.011)
    assert (tmp_path / "out/detections/adversarial/Task1_blue.txt").read_text() == ""


@pytest.fixture
def transfer(toy_data, tmp_path):
    def run(*words, status=0, out="transfer"):
        assert main(["transfer", "--data", str(toy_data), "--out", str(tmp_path / out), *map(str, words)]) == status
        return read(tmp_path / out / "transfer.json")

    return run


@pytest.fixture
def two_sources(tmp_path):
    models = [
        {"name": "python:tests.toy.Biased", "label": label, "bias": bias}
        for label, bias in (("soft", -8), ("hard", -4))
    ]
    (tmp_path / "two.yaml").write_text(yaml.safe_dump({"source": models, "attack": "lgp-fast"}))
    return "--config", tmp_path / "two.yaml"


def test_a_matrix_with_sources_combined(transfer, two_sources, tmp_path):
    # The least change that blinds the soft detector leaves the hard one's logits 4 higher.
    found = transfer(*two_sources, "--combine", "1+2")
    assert found["clean"] == {"soft": 1, "hard": 1}
    assert found["adversarial"] == {
        "soft": {"soft": 0, "hard": 1},
        "hard": {"soft": 0, "hard": 0},
        "soft+hard": {"soft": 0, "hard": 0},
    }
    passes = {
        row: read(tmp_path / f"transfer/from-{row}/results.json")["cost"]["passes_per_image"] for row in found["psnr"]
    }
    assert passes["soft+hard"] < passes["hard"]
    assert "soft+hard" in (tmp_path / "transfer/report.html").read_text()


def test_a_budget_holds_for_a_whole_chain(transfer, two_sources, tmp_path):
    assert transfer(*two_sources, "--combine", "1+2", "--budget", "linf:4")["adversarial"]["soft+hard"]["hard"] == 1
    assert read(tmp_path / "transfer/from-soft+hard/on-hard/results.json")["quality"]["linf"] == 4


def test_saved_images_are_scored_as_they_are_or_after_jpeg(transfer, evaluate, tmp_path):
    evaluate("--attack", "lgp-fast", "--save-images")
    saved = shutil.copytree(tmp_path / "out/images", tmp_path / "kept")
    before = pngs(saved)
    assert transfer("--saved", saved, "--target", MODEL)["adversarial"] == {"saved": {"tests.toy.Toy": 0}}
    transfer("--saved", saved, "--target", MODEL, "--jpeg", "20", out="jpeg")
    Image.open(saved / "0.png").save(buffer := io.BytesIO(), "JPEG", quality=20)
    (expected,) = toy.Toy().detect([to_tensor(Image.open(buffer))])
    scored = read(tmp_path / "jpeg/from-saved/on-tests.toy.Toy/results.json")["per_image"]
    assert scored["0.png"]["adversarial"]["scores"] == pytest.approx(expected.scores.tolist())
    assert (
        scored["0.png"]["clean"]["scores"]
        != read(tmp_path / "out/results.json")["per_image"]["0.png"]["clean"]["scores"]
    )
    assert pngs(saved) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give a --source"),
        (["--source", MODEL, "--combine", "1+2"], "--combine takes places"),
        (["--source", f"{MODEL}@absent.pth"], "'checkpoint' parameter"),
    ],
)
def test_transfer_refuses_a_mistake(transfer, capsys, words, cause):
    transfer(*words, status=2)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("recipe", [name for name in recipes() if not name.startswith("finetune/")])
def test_every_recipe_runs(evaluate, transfer, tmp_path, recipe):
    config, stand_in = read_config(recipe), "python:tests.toy.Proposing"
    if "source" in config:
        count = len(config["source"]) if isinstance(config["source"], list) else 1
        transfer("--config", recipe, "--limit", "1", *["--source", stand_in] * count, "--target", stand_in, out="out")
    else:
        evaluate("--config", recipe, "--limit", "1", "--model", stand_in, "--fid", "null")
    written = [read(path) for path in (tmp_path / "out").rglob("results.json")]
    assert len(written) >= (len(config["attack"]) if isinstance(config["attack"], list) else 1)
    assert all(results["complete"] and results["quality"]["changed"] for results in written)


def test_every_model_in_a_recipe_has_published_weights():
    catalogue = pytest.importorskip("lgp_robust.victims.openmmlab.catalogue")
    given = [read_config(name).get(key, []) for name in recipes() for key in ("model", "source", "target")]
    specs = {spec for each in given for spec in ([each] if isinstance(each, str) else each)}
    assert len(specs) > 15
    assert [spec for spec in specs if not catalogue.find(spec.partition(":")[2]).url] == []


def test_a_config_may_list_several_models(toy_data, tmp_path):
    models = [{"name": "python:tests.toy.Biased", "bias": bias} for bias in (-8, -4)]
    (tmp_path / "two.yaml").write_text(yaml.safe_dump({"model": models, "attack": "lgp-fast", "budget": "linf:4"}))
    assert (
        main(["evaluate", "--config", f"{tmp_path}/two.yaml", "--data", str(toy_data), "--out", f"{tmp_path}/out"]) == 0
    )
    results = [read(tmp_path / f"out/tests.toy.Biased-{place}/lgp-fast-linf4/results.json") for place in (1, 2)]
    assert [each["adversarial"]["map50"] for each in results] == [0, 1]
