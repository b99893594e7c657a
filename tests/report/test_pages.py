from html.parser import HTMLParser

import pytest
import torch

import lgp_robust
from lgp_robust.analysis.stored import Run
from lgp_robust.cli import main
from lgp_robust.metrics.blinding import compare
from lgp_robust.report import run_page
from lgp_robust.report.comparison import Comparison
from lgp_robust.structures import Detections, Objects
from tests import toy


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_the_page_stands_alone_and_leads_with_the_verdict(evaluate, tmp_path):
    evaluate("--attack", "lgp-fast")
    text = (tmp_path / "out/report.html").read_text()
    page = Page(text)
    assert text.index("mAP50 goes from 1.000 to 0.000") < text.index("<h2>")
    assert all(each.get("href", "data:").startswith("data:") and "src" not in each for _, each in page.tags)
    assert (len(page.all("image")), len(page.all("polygon"))) == (15, 10)
    assert main(["report", str(tmp_path / "out"), "--out", str(tmp_path / "again.html")]) == 0
    assert (tmp_path / "again.html").read_text() == text


def test_names_stay_text(tmp_path):
    data = toy.write_coco(tmp_path / "data", {'<img src=x>"a|b.png': toy.scene(count=6), "=1+1.png": toy.scene(1)})
    data.write_text(data.read_text().replace('"red"', '"<script>"'))
    victim = toy.Toy()
    victim.classes = ("<script>", "green", "blue")
    lgp_robust.evaluate(victim, data, "lgp-fast", out=tmp_path / "<b>", progress=False)
    assert main(["report", *[str(tmp_path / "<b>")] * 2, "--out", str(tmp_path)]) == 0
    single, several = (Page(path.read_text()) for path in (tmp_path / "<b>/report.html", tmp_path / "report.html"))
    assert "<script>" in single.words
    for page in (single, several):
        assert page.all("script") == page.all("img") == []
        assert '<img src=x>"a|b.png' in "".join(page.words)


def test_the_size_does_not_grow_with_the_images(toy_data, tmp_path):
    data = toy.write_coco(tmp_path / "more", {f"{seed}.png": toy.scene(seed) for seed in range(12)})
    run = Run.read(lgp_robust.evaluate(toy.Toy(), data, "lgp-fast", out=tmp_path / "out", progress=False))
    assert len(run.gallery) == 8
    images = {f"{copy}/{name}": each for name, each in run["per_image"].items() for copy in range(420)}
    large = Run("", run.content | {"per_image": images, "failures": dict.fromkeys(images, "cause")}, run.gallery)
    assert len(run_page(large)) < 1.1 * len(run_page(run))


def test_what_happened_to_each_object():
    def squares(*lefts):
        return torch.tensor([[left, 0, left + 10, 10] for left in lefts], dtype=torch.float32)

    objects = Objects.of(squares(0, 20, 40, 60, 66), torch.zeros(5))
    clean = Detections(objects.boxes, torch.ones(5), objects.labels)
    # Kept; relabelled; moved; and one that vanished beside a kept neighbour, whose box is not its own moved.
    attacked = Detections(squares(0, 20, 46, 66, 200), torch.ones(5), torch.tensor([0, 1, 0, 0, 0]))
    found = compare(clean, attacked, objects, 0.5, None)
    assert (found.hidden, found.relabelled, found.moved, found.adversarial.invented) == (3, 1, 1, 3)


@pytest.mark.parametrize(("budgets", "warned"), [(("linf:3", "linf:4"), False), (("linf:4", "linf:3"), True)])
def test_a_larger_budget_that_is_weaker_draws_a_warning(toy_data, budgets, warned):
    runs = [
        Run.read(lgp_robust.evaluate(toy.Toy(), toy_data, "lgp-fast", budget=f"linf:{n}", progress=False))
        for n in (3, 4)
    ]
    for run, budget in zip(runs, budgets, strict=True):
        run["settings"]["budget"] = budget
    assert (
        Comparison(runs, {}).warnings()
        == ["lgp-fast is weaker at linf:4 than at linf:3, so its gradients may be masked"] * warned
    )
