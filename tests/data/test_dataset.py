import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.data import Dataset, Record, demo_dataset, read_dataset
from lgp_robust.errors import InputError
from tests.data.files import coco_content, objects_of, write_coco, write_image, write_text


@pytest.fixture
def named(tmp_path):
    """A data set with an object of each of the first two names; any others are unused."""

    def make(*names):
        content = coco_content()
        content["categories"] = [{"id": id, "name": n} for id, n in zip((3, 1, 7), names, strict=False)]
        return read_dataset(write_coco(tmp_path, content))

    return make


def labels_of(dataset):
    return dataset.records[0].objects.labels.tolist()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("Traffic_Light", "traffic light"),
        ("diningtable", "dining table"),
        ("small vehicle", "small-vehicle"),
        ("motorbike", "motorcycle"),
        ("sofa", "couch"),
        ("tv", "tvmonitor"),
    ],
)
def test_classes_match_by_name(named, theirs, ours):
    dataset = named(theirs, "person", "N/A").for_model(["N/A", "person", "N/A", ours, "dog"], HORIZONTAL)
    assert labels_of(dataset) == [3, 1]
    assert dataset.scored == (1, 3)
    assert f"{theirs} as {ours}" in dataset.notes[0]


def test_an_exact_name_wins_and_an_unused_class_is_still_scored(named):
    dataset = named("sofa", "couch", "dog").for_model(["couch", "cat", "sofa", "dog"], HORIZONTAL)
    assert (labels_of(dataset), dataset.scored) == ([2, 0], (0, 2, 3))


def test_an_unmatched_class_lists_both_sides_and_the_option(named):
    with pytest.raises(InputError, match=r"(?s)'lorry' matches no.*person, lorry.*truck, person.*--class-map"):
        named("lorry", "person").for_model(["truck", "person"], HORIZONTAL)


@pytest.mark.parametrize(
    ("names", "model", "class_map", "message"),
    [
        (("CAR", "person"), ["car", "Car", "person"], {}, "'car' .label 0. and 'Car'"),
        (("sofa", "couch"), ["couch"], {}, "apart"),
        (("car", "person"), ["car", "person"], {"cra": None}, "'cra', which is not"),
        (("car", "person"), ["car", "person"], {"car": "auto"}, "'auto' matches no"),
        (("car", "person"), ["car"], {"car": None, "person": None}, "drops every object"),
    ],
)
def test_nothing_ambiguous_is_guessed(named, names, model, class_map, message):
    with pytest.raises(InputError, match=message):
        named(*names).for_model(model, HORIZONTAL, class_map)


def test_a_class_map_renames_merges_and_drops(named):
    dataset, model = named("lorry", "person"), ["person", "truck"]
    assert labels_of(dataset.for_model(model, HORIZONTAL, {"lorry": "truck", "person": "truck"})) == [1, 1]
    dropped = dataset.for_model(model, HORIZONTAL, {"lorry": "truck", "person": None})
    assert objects_of(dropped)["a.jpg"] == [("truck", [2, 4, 12, 24])]
    assert dropped.scored == (1,)


def test_horizontal_labels_cannot_score_a_rotated_model(named):
    with pytest.raises(InputError, match="predicts rotated boxes"):
        named("car", "person").for_model(["car", "person"], ROTATED)


def test_a_limit_picks_by_name_alone():
    records = tuple(Record(name, Path(name), (1, 1), None) for name in "abcdef")
    dataset = Dataset("folder", (), HORIZONTAL, records)
    # Their SHA-256 sums begin ca, 3e, 2e, 18, 3f and 25.
    assert [record.name for record in dataset.limited(3).records] == ["c", "d", "f"]
    assert [record.name for record in replace(dataset, records=records[:0:-1]).limited(2).records] == [
        "f",
        "d",
    ]
    assert len(dataset.limited(99)) == 6
    with pytest.raises(InputError, match="at least 1"):
        dataset.limited(0)


def test_every_bad_image_is_listed_at_once(tmp_path, monkeypatch):
    if "ultralytics" in sys.modules:
        monkeypatch.setattr("ultralytics.utils.checks.AUTOINSTALL", False)
    content = coco_content()
    bad = ["cut.jpg", "cut.png", "gone.jpg", "small.jpg", "text.jpg", "turned.jpg"]
    content["images"] += [{"id": name, "file_name": name, "height": 40, "width": 60} for name in bad]
    file, folder = write_coco(tmp_path, content), tmp_path / "images"
    for cut in (folder / "cut.jpg", folder / "cut.png"):
        write_image(cut)
        cut.write_bytes(cut.read_bytes()[:-300])
    write_image(folder / "small.jpg", (20, 30))
    write_text(folder / "text.jpg", "<html>Not found</html>")
    exif = Image.Exif()
    exif[0x0112] = 6
    write_image(folder / "turned.jpg", exif=exif)

    dataset = read_dataset(file)
    with pytest.raises(InputError) as caught:
        dataset.verify()
    lines = str(caught.value).splitlines()[1:]
    causes = ["truncated", "truncated", "missing", "30 wide and 20 high", "not an image", "EXIF"]
    for line, name, cause in zip(lines, bad, causes, strict=True):
        assert name in line
        assert cause in line


def test_a_plain_folder_is_unlabelled_and_says_what_it_passed_over(tmp_path):
    for name in ("b.JPG", "day/a.png", ".cache/c.png", "__MACOSX/b.JPG"):
        write_image(tmp_path / name)
    write_text(tmp_path / "._b.JPG", "resource fork")
    write_text(tmp_path / "b.xml", "<annotation/>")
    (tmp_path / "day/up").symlink_to(tmp_path)
    dataset = read_dataset(tmp_path).for_model(["cat", "dog"], ROTATED)
    assert [(r.name, r.size, r.objects) for r in dataset.records] == [
        ("b.JPG", (40, 60), None),
        ("day/a.png", (40, 60), None),
    ]
    assert (dataset.labelled, dataset.scored, dataset.box_type) == (False, (0, 1), ROTATED)
    assert "b.xml" in dataset.notes[0]


@pytest.mark.parametrize("name", ["labels.json", "data.yaml"])
def test_a_failed_export_does_not_pass_for_unlabelled_images(tmp_path, name):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / name, "")
    with pytest.raises(InputError, match=name):
        read_dataset(tmp_path)


def test_a_split_is_never_ignored(tmp_path):
    train = write_coco(tmp_path, file="train/_annotations.coco.json", images="train")
    write_coco(tmp_path, file="valid/_annotations.coco.json", images="valid")
    assert read_dataset(tmp_path, split="val").records[0].path == tmp_path / "valid/a.jpg"
    with pytest.raises(InputError, match="not named 'val'"):
        read_dataset(train, split="val")


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        read_dataset(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        read_dataset(tmp_path / "typo.json")


def test_the_demonstration_has_real_photographs():
    dataset = demo_dataset()
    dataset.verify()
    assert (len(dataset), dataset.labelled, dataset.records[0].size) == (4, False, (512, 512))


def test_reading_data_does_not_import_lightning():
    code = "import sys, lgp_robust.data; sys.exit('lightning' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
