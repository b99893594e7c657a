import json
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import lgp_robust
from lgp_robust.cli import main
from lgp_robust.errors import InputError
from lgp_robust.metrics import quality
from tests import toy
from tests.running import MODEL, ROOT, pngs


def test_the_main_job(evaluate, tmp_path, toy_data, capsys):
    results = evaluate("--attack", "lgp", "--save-images")
    assert (results["schema_version"], results["complete"], results["images"]) == (1, True, 5)
    assert (results["clean"]["map50"], results["adversarial"]["map50"], results["hidden_share"]) == (1, 0, 1)
    assert results["cost"]["targets_per_image"] == 2
    assert results["per_image"]["0.png"]["clean"]["hits"] == [0b1111111111] * 2
    assert "mAP50" in capsys.readouterr().out

    saved, clean = (to_tensor(Image.open(folder / "images/0.png")) for folder in (tmp_path / "out", toy_data.parent))
    assert len(toy.Toy().detect([saved])[0]) == results["per_image"]["0.png"]["adversarial"]["detections"]
    psnr = -10 * (saved - clean).square().mean().log10()
    assert results["per_image"]["0.png"]["quality"]["psnr"] == pytest.approx(psnr.item(), abs=1e-3)


def test_the_written_config_repeats_the_run(evaluate, tmp_path, monkeypatch):
    first = evaluate("--attack.steps", "3", "--attack.learning-rate=1e-2", "--budget", "linf:3", "--save_images")
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", "--config", "out/config.yaml"]) == 0
    (repeat,) = (tmp_path / "runs").iterdir()
    assert first["settings"]["attack"]["learning_rate"] == 0.01
    assert json.loads((repeat / "results.json").read_text())["identity"] == first["identity"]
    assert pngs(repeat) == pngs(tmp_path / "out") != {}


def test_flags_win_over_the_config_and_options_stay_with_their_attack(evaluate, tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text("attack: lgp\r\nattack.steps: 2\r\nbudget: linf:1\r\nbatch-size: 2\r\n", encoding="utf-8-sig")
    settings = evaluate("--config", str(config), "--attack.shrink", "0.5", "--budget", "linf:2")["settings"]
    assert (
        settings["attack"]["steps"],
        settings["attack"]["shrink"],
        settings["budget"],
        settings["batch_size"],
    ) == (2, 0.5, "linf:2", 2)
    assert evaluate("--config", str(config), "--attack", "noise")["settings"]["attack"] == {"name": "noise"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("treshold: 0.3", "there is no option --treshold. Did you mean threshold?"),
        ("save_images:", "--save-images needs a value"),
        ("limit: 2\nlimit: 3", "limit is given twice"),
        ("attack:\n\tname: lgp", "line 2"),
    ],
)
def test_a_mistake_in_a_config_names_the_file_and_the_cause(evaluate, tmp_path, capsys, text, cause):
    (config := tmp_path / "my config.yaml").write_text(text)
    evaluate("--config", config, status=2)
    message = capsys.readouterr().err
    assert "my config.yaml" in message
    assert cause in message


def test_a_config_may_hold_any_script_and_short_exponents(evaluate, tmp_path):
    (config := tmp_path / "配置.yaml").write_text(
        "model: {name: python:tests.toy.Biased, bias: -8e0}\nattack: {name: lgp, learning_rate: 5e-2, label: опыт}\n"
        'budget: ["linf:1", "linf:4"]\n',
        encoding="utf-16",
    )
    evaluate("--config", config, "--model", "python:tests.toy.Biased")
    settings = json.loads((tmp_path / "out/опыт-linf4/results.json").read_text())["settings"]
    assert (settings["attack"]["learning_rate"], settings["model"]["bias"]) == (0.05, -8)


def test_a_checkpoint_flag_wins_over_the_models_own_in_a_file(evaluate, tmp_path):
    for name, bias in (("old", -8), ("new", -30)):
        torch.save(toy.Biased(bias).state_dict(), tmp_path / f"{name}.pth")
    (config := tmp_path / "mine.yaml").write_text(
        f"model: {{name: python:tests.toy.saved, checkpoint: {tmp_path}/old.pth}}"
    )
    words = "--config", config, "--model", "python:tests.toy.saved", "--attack", "none"
    assert evaluate(*words, "--checkpoint", tmp_path / "new.pth")["clean"]["map50"] == 0


def test_a_schedulers_rank_does_not_silence_the_run(evaluate, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert evaluate("--attack", "none")["images"] == 5


def test_classes_may_be_a_tuple(toy_data):
    assert lgp_robust.evaluate(toy.Toy(), toy_data, "lgp-fast", only_classes=("red", "blue")).control.others.hidden == 0


def test_identity_follows_what_is_measured_and_not_where_or_how(evaluate, toy_data, tmp_path):
    moved = shutil.copytree(toy_data.parent, tmp_path / "moved") / toy_data.name
    first = evaluate("--attack.steps", "2")["identity"]
    assert evaluate("--attack.steps", "2", "--batch-size", "3", data=moved)["identity"] == first
    assert evaluate("--attack.steps", "3")["identity"] != first
    assert evaluate("--attack.steps", "2", "--limit", "4")["identity"] != first


def test_order_batches_and_processes_do_not_change_the_result(evaluate, toy_data, tmp_path):
    plain = evaluate("--save-images", out="plain")
    labels = json.loads(toy_data.read_text())
    labels["images"].reverse()
    toy_data.write_text(json.dumps(labels))
    backwards = evaluate("--save-images", out="backwards")
    batched = evaluate("--batch-size", "4", out="batched")
    words = [
        "--model",
        MODEL,
        "--data",
        toy_data,
        "--devices",
        "2",
        "--save-images",
        "--out",
        tmp_path / "split",
    ]
    subprocess.run([sys.executable, "scripts/evaluate.py", *words], cwd=ROOT, check=True, timeout=300)
    split = json.loads((tmp_path / "split/results.json").read_text())

    assert pngs(tmp_path / "plain") == pngs(tmp_path / "backwards") == pngs(tmp_path / "split")
    for other in (backwards, batched, split):
        assert [other[key] for key in ("images", "clean", "identity")] == [
            plain[key] for key in ("images", "clean", "identity")
        ]


@pytest.mark.parametrize("batch_size", ["1", "3"])
def test_one_bad_image_is_listed_and_the_rest_are_finished(evaluate, tmp_path, capsys, batch_size):
    scenes = {f"{seed}.png": toy.scene(seed) for seed in range(3)}
    scenes["1.png"][0][:, 0, 0] = 1
    data = toy.write_coco(tmp_path / "bad", scenes)
    results = evaluate(
        "--model",
        "python:tests.toy.Fragile",
        "--batch-size",
        batch_size,
        "--save-images",
        data=data,
        status=2,
    )
    assert "1.png: RuntimeError: cannot take this image" in capsys.readouterr().err
    assert (results["complete"], list(results["failures"]), results["images"]) == (False, ["1.png"], 2)
    assert results["adversarial"]["map50"] == 0
    assert sorted(pngs(tmp_path / "out")) == ["0.png", "2.png"]


def test_an_image_that_cannot_be_measured_costs_neither_the_others_nor_later_runs(evaluate, tmp_path, monkeypatch):
    measure = quality.distortion
    monkeypatch.setattr(quality, "distortion", lambda *pair, **_: measure(*pair) if pair[0].shape[1] == 48 else 1 / 0)
    evaluate("--attack", "noise", "--budget", "linf:1", "--budget", "linf:2", status=2)
    results = json.loads((tmp_path / "out/noise-linf2/results.json").read_text())
    assert (len(results["failures"]), results["images"], results["clean"]["objects"]) == (3, 2, 4)


def test_a_failure_without_a_message_still_fails_the_run(evaluate, monkeypatch):
    def fail(*_):
        raise InputError

    monkeypatch.setattr(lgp_robust.LGP, "perturb", fail)
    results = evaluate(status=2)
    assert (results["complete"], len(results["failures"])) == (False, 5)


def test_an_image_without_objects_is_scored_and_counted(evaluate, tmp_path):
    results = evaluate(data=toy.write_coco(tmp_path / "some", {"a.png": toy.scene(), "b.png": toy.scene(count=0)}))
    assert (results["images"], results["nothing_to_attack"], results["quality"]["unchanged"]) == (2, 1, 1)
    assert results["quality"]["psnr"] == results["per_image"]["a.png"]["quality"]["psnr"]


def test_unlabelled_images_are_model_labelled_and_the_output_says_so(evaluate, toy_data, tmp_path, capsys):
    results = evaluate(data=shutil.copytree(toy_data.parent / "images", tmp_path / "loose/photos"))
    assert (results["labels"], results["clean"]["objects"], results["adversarial"]["map50"]) == (
        "model",
        10,
        0,
    )
    assert "have no labels" in capsys.readouterr().out


def test_several_budgets_get_a_folder_each(evaluate, tmp_path):
    evaluate("--attack", "noise", "--budget", "linf:1", "--budget", "linf:3")
    for levels in (1, 3):
        assert json.loads((tmp_path / f"out/noise-linf{levels}/results.json").read_text())["quality"]["linf"] == levels


def test_an_earlier_run_is_kept_and_not_mixed_in(evaluate, tmp_path):
    first = evaluate("--attack.steps", "1", "--save-images")
    evaluate("--attack.steps", "2", "--save-images", "--limit", "1")
    assert json.loads((tmp_path / "out/previous-1/results.json").read_text()) == first
    assert (len(pngs(tmp_path / "out/images")), len(pngs(tmp_path / "out/previous-1"))) == (1, 5)


def test_the_input_images_are_never_overwritten(evaluate, toy_data, capsys):
    before = pngs(toy_data.parent)
    evaluate("--save-images", out="data", status=2)
    assert "choose another --out" in capsys.readouterr().err
    assert pngs(toy_data.parent) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--attack", "lpg"], "unknown attack 'lpg'"),
        (["--attack.stepz", "3"], "no option --attack.stepz"),
        (["--attack.steps", "many"], "--attack.steps takes int"),
        (["--attack.steps", "0"], "steps must be over 0"),
        (["--attack", "noise"], "needs a budget"),
        (["--budget", "8"], "linf:LEVELS"),
        (["--model", "detr"], "FRAMEWORK:NAME"),
        (["--data", "nowhere.json"], "nowhere.json"),
        (["--resize", "half"], "--resize takes"),
        (["--limit", "0"], "--limit"),
        (["--threshold", "50"], "--threshold"),
        (["--devices", "9999"], "--devices"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--frobnicate"], "--frobnicate"),
        (["--class-map", '{"red": "crimson"}'], "crimson"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(evaluate, capsys, words, cause):
    assert evaluate(*words, status=2) is None
    message = capsys.readouterr().err
    assert message.startswith("error: ")
    assert cause in message
    assert "Traceback" not in message


def test_classes_that_do_not_match_fail_the_run(toy_data):
    victim = toy.Toy()
    victim.classes = ("red", "green", "mauve")
    with pytest.raises(InputError, match=r"(?s)blue.*mauve"):
        lgp_robust.evaluate(victim, toy_data)


def test_evaluate_takes_a_model_object_leaves_it_as_found_and_writes_nothing(toy_data, tmp_path, monkeypatch):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    victim = toy.Toy().train()
    victim.body[0].bias.grad = victim.body[0].bias.detach().clone()
    before = toy.snapshot(victim)
    results = lgp_robust.evaluate(victim, toy_data, attack=lgp_robust.LGP(steps=20), budget="linf:4")
    assert (results.clean.map50, results.adversarial.map50, results.quality.linf) == (1, 0, 4)
    assert toy.snapshot(victim) == before
    assert list(empty.iterdir()) == []


def test_help_does_not_import_torch():
    program = "import sys; from lgp_robust.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program, "evaluate", "--help"], capture_output=True, text=True, check=True
    )
    assert "--attack" in done.stdout


def test_attack_help_lists_options_and_defaults(capsys):
    assert main(["evaluate", "--attack", "lgp", "--attack.help"]) == 0
    assert "--attack.foreground_scale 1.5" in capsys.readouterr().out


def test_check_passes_a_sound_victim_and_names_a_fault(toy_data, capsys, monkeypatch):
    words = ["check", "--config", "paper-10-steps", "--model", MODEL, "--data", str(toy_data)]
    assert main(words) == 0
    forward = toy.Toy.forward
    monkeypatch.setattr(toy.Toy, "forward", lambda self, images: forward(self, images.detach()))
    assert main(words) == 2
    assert "no gradient" in capsys.readouterr().out
