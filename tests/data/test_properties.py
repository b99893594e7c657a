"""Whatever the names, the boxes and the way a file was saved, a reader gives back what was written."""

import json
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.cli.configs import read_config
from lgp_robust.data import read_dataset
from lgp_robust.errors import InputError
from tests.data.files import objects_of, write_image, write_text

HEIGHT, WIDTH = 40, 60
WORD = st.text("abzé車кX", min_size=1, max_size=4) | st.sampled_from(["no", "on", "null"])
NAME = st.lists(WORD, min_size=1, max_size=2).map(" ".join)
BOX = st.tuples(st.integers(0, 30), st.integers(0, 20), st.integers(2, 30), st.integers(2, 20))
SCENES = st.dictionaries(NAME, st.lists(st.tuples(NAME, BOX), max_size=3, unique=True), min_size=1, max_size=3).filter(
    lambda scenes: any(scenes.values())
)
NUMBER = st.sampled_from(["{}", "{:.8f}", "{:.8e}", "+{}"])
GAP = st.sampled_from([" ", "\t", "  "])
SAVED = st.tuples(st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]))


def save(path, lines, saved):
    return write_text(path, saved[0] + saved[1].join(lines))


def write_coco(root, scenes, classes, number, gap, saved):
    images = [{"id": str(n), "file_name": f"images\\{stem}.png"} for n, stem in enumerate(scenes)]
    annotations = [
        {"image_id": n, "category_id": 3 * classes.index(name), "bbox": [number.format(value) for value in box]}
        for n, objects in enumerate(scenes.values())
        for name, box in objects
    ]
    categories = [{"id": 3 * n, "name": name} for n, name in enumerate(classes)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return save(root / "labels.json", json.dumps(content, indent=gap, ensure_ascii=False).split("\n"), saved)


def write_dota(root, scenes, classes, number, gap, saved):
    for stem, objects in scenes.items():
        rows = [
            gap.join([*map(number.format, (x, y, x + w, y, x + w, y + h, x, y + h)), name, "0"])
            for name, (x, y, w, h) in objects
        ]
        save(root / f"labelTxt/{stem}.txt", ["imagesource:GoogleEarth", "gsd:null", *rows], saved)
    return root


def write_yolo(root, scenes, classes, number, gap, saved):
    for stem, objects in scenes.items():
        shares = [
            (classes.index(name), (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT)
            for name, (x, y, w, h) in objects
        ]
        save(root / f"labels/{stem}.txt", [gap.join(map(number.format, row)) for row in shares], saved)
    return save(root / "data.yaml", ["val: images", "names:", *(f"  - {name}" for name in classes)], saved)


def written(write, folder, scenes, *style):
    root = Path(folder, "my données")
    for stem in scenes:
        write_image(root / f"images/{stem}.png", (HEIGHT, WIDTH))
    return write(root, scenes, sorted({name for objects in scenes.values() for name, _ in objects}), *style)


@pytest.mark.parametrize("write", [write_coco, write_dota, write_yolo])
@given(scenes=SCENES, number=NUMBER, gap=GAP, saved=SAVED)
def test_a_reader_gives_back_what_was_written(write, scenes, number, gap, saved):
    with tempfile.TemporaryDirectory() as folder:
        dataset = read_dataset(written(write, folder, scenes, number, gap, saved))
    found = objects_of(dataset.for_model(dataset.classes, HORIZONTAL))
    assert {Path(name).stem: objects for name, objects in found.items()} == {
        stem: [(name, [x, y, x + w, y + h]) for name, (x, y, w, h) in objects] for stem, objects in scenes.items()
    }


@pytest.mark.parametrize(
    ("write", "file"),
    [
        (write_coco, "labels.json"),
        (write_dota, "labelTxt/a.txt"),
        (write_yolo, "labels/a.txt"),
        (write_yolo, "data.yaml"),
    ],
)
@given(place=st.floats(0, 1), length=st.integers(0, 12), stray=st.text('0-.,:"[]{}e\n\0 ', max_size=3))
def test_a_damaged_file_is_read_or_refused_by_its_path(write, file, place, length, stray):
    with tempfile.TemporaryDirectory() as folder:
        source = written(write, folder, {"a": [("car", (3, 4, 20, 10)), ("bus", (9, 9, 5, 5))]}, "{}", " ", ("", "\n"))
        path = (source if source.is_dir() else source.parent) / file
        text = path.read_text()
        start = round(place * len(text))
        path.write_text(text[:start] + stray + text[start + length :])
        try:
            outcome = read_dataset(source)
        except InputError as error:
            outcome = str(error)
    assert folder in outcome if isinstance(outcome, str) else outcome.records[0].objects.boxes.isfinite().all()


@given(st.dictionaries(NAME, NAME | st.floats(1e-9, 1e9), min_size=1), SAVED, st.sampled_from(["utf-8", "utf-16-le"]))
def test_a_config_gives_back_what_was_written(options, saved, encoding):
    lines = yaml.safe_dump(options, allow_unicode=True).splitlines()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "my config.yaml")
        path.write_bytes(((saved[0] if encoding == "utf-8" else "\ufeff") + saved[1].join(lines)).encode(encoding))
        assert read_config(str(path)) == options
