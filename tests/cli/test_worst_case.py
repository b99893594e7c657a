from collections import Counter
from dataclasses import replace

import pytest
import torch

import lgp_robust
from lgp_robust import WorstCase
from lgp_robust.metrics.quality import Distortion
from lgp_robust.results.scored import Scored
from lgp_robust.results.scoring import Scoring
from lgp_robust.results.worst_case import worst_of
from lgp_robust.structures import Cost, Detections, Objects, from_bytes, to_bytes
from tests import toy

BOX, ELSEWHERE = [0.0, 0, 10, 10], [50.0, 50, 60, 60]
SCORING = Scoring(("a",), "coco", 100, 0.5, None)


def image(hit, *misses, improving=False):
    """One object, found at score 0.9 when clean, and at ``hit`` (if not 0) under attack, beside some misses."""

    def found(hit, misses):
        boxes = torch.tensor([BOX] * bool(hit) + [ELSEWHERE] * len(misses)).view(-1, 4)
        return Detections(boxes, torch.tensor([hit] * bool(hit) + list(misses)), torch.zeros(len(boxes)).long())

    objects = Objects.of(torch.tensor([BOX]), torch.zeros(1))
    return Scored(objects, found(0.9, ()), found(hit, misses), Distortion(), Cost(1, 2, 0, improving), "")


def test_a_member_wins_where_choosing_per_image_would_not():
    # In b, hiding the object looks worse than leaving it. But the false detections there also outrank a's hit.
    tried = {
        "hiding": {"a": image(0.5), "b": image(0)},
        "noise": {"a": image(0.6), "b": image(0.1, *[0.95] * 8)},
    }
    worst = worst_of(tried, Counter(), SCORING)
    assert worst.members["hiding"].map50 == pytest.approx(51 / 101)
    assert worst.members["noise"].map50 == pytest.approx(2 / 10)
    assert SCORING.results(worst.records, None).adversarial.map50 == pytest.approx(2 / 10)
    assert worst.records["a"].cost.passes == 4


@pytest.mark.parametrize(
    ("tried", "kinds"),
    [
        ({"tog-vanishing": image(0.3), "tog-vanishing-half": image(0.6), "noise": image(0.88)}, []),
        ({"tog-vanishing": image(0.7), "noise": image(0.72)}, ["noise"]),
        ({"tog-vanishing": image(0.6), "tog-vanishing-half": image(0.3), "noise": image(0.9)}, ["budget"]),
        ({"lgp-fast": image(0.3, improving=True), "noise": image(0.9)}, ["unconverged"]),
        ({"lgp-fast": image(0.9, improving=True), "noise": image(0)}, []),
    ],
)
def test_each_sign_of_masked_gradients_has_its_warning(tried, kinds):
    assert list(worst_of({name: {"a": each} for name, each in tried.items()}, Counter(), SCORING).warnings) == kinds


@pytest.fixture
def mixed_data(tmp_path):
    """Objects that need from 2 to 6 levels to hide."""
    scenes = {}
    for seed in range(6):
        pixels, objects = toy.scene(seed)
        grey = pixels.amin(0, keepdim=True)
        scenes[f"{seed}.png"] = from_bytes(to_bytes(grey + (pixels - grey) * (0.7 + 0.15 * seed))), objects
    return toy.write_coco(tmp_path / "mixed", scenes)


def test_is_no_higher_than_any_member_run_alone_and_saves_the_images_that_it_scored(evaluate, mixed_data, tmp_path):
    results = evaluate("--attack", "worst-case", "--budget", "linf:4", "--save-images", data=mixed_data)
    assert 0 < results["adversarial"]["map50"] < 1
    assert (results["quality"]["linf"], results["warnings"]) == (4, {})
    for label, member in WorstCase(budget="linf:4").members(toy.Toy()).items():
        alone = lgp_robust.evaluate(toy.Toy(), mixed_data, member, progress=False).adversarial
        assert results["adversarial"]["map50"] <= alone.map50 == results["members"][label]["map50"]
        assert results["adversarial"]["map"] <= alone.map
    again = evaluate("--attack", "none", "--saved", tmp_path / "out/images", out="again", data=mixed_data)
    assert (again["adversarial"], again["quality"]) == (results["adversarial"], results["quality"])


def test_skips_the_images_that_are_broken(evaluate):
    results = evaluate("--attack", "worst-case", "--budget", "linf:8")
    assert results["adversarial"]["map50"] == 0
    assert [member["images"] for member in results["members"].values()] == [5, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("victim", "kind"), [("Staircase", "zero-gradient"), ("Misleading", "noise")])
def test_a_victim_that_hides_its_gradients_draws_the_warning(evaluate, capsys, tmp_path, victim, kind):
    results = evaluate("--model", f"python:tests.toy.{victim}", "--attack", "worst-case", "--budget", "linf:4")
    assert kind in results["warnings"]
    assert "WARNING" in capsys.readouterr().out
    assert results["warnings"][kind] in (tmp_path / "out/report.html").read_text()
    with pytest.raises(ValueError, match="masked gradients"):
        lgp_robust.assert_robust(tmp_path / "out", min_map50=0.1)


def test_any_other_failure_still_fails_the_image(evaluate, tmp_path):
    scenes = {f"{seed}.png": toy.scene(seed) for seed in range(2)}
    scenes["1.png"][0][:, 0, 0] = 1
    words = "--model", "python:tests.toy.Fragile", "--attack", "worst-case", "--budget", "linf:2"
    results = evaluate(*words, data=toy.write_coco(tmp_path / "bad", scenes), status=2)
    assert (list(results["failures"]), results["images"]) == (["1.png"], 1)


def test_called_directly_it_warns_of_a_zero_gradient_and_lets_the_others_try():
    pixels, objects = toy.scene()
    attack = WorstCase(budget="linf:2")
    with pytest.warns(UserWarning, match="gradient is zero"):
        (adversarial,) = attack(toy.Staircase(), [pixels], [objects])
    assert torch.equal(adversarial, attack.members(toy.Toy())["noise"](toy.Toy(), [pixels], [objects])[0])
    assert not len(toy.Toy().detect(replace(attack, budget="linf:4")(toy.Toy(), [pixels], [objects]))[0])
