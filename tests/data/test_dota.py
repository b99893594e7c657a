import math

import pytest
import torch

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.boxes.base import rotate
from lgp_robust.data import read_dataset
from lgp_robust.errors import InputError
from tests.data.files import objects_of, write_image, write_text

# An upright 20 x 10 rectangle, and a 10 x 5 one whose long side runs along (3, 4).
ROWS = "10 10 30 10 30 20 10 20 small-vehicle 0\n40 10 46 18 42 21 36 13 ship 0\n"
BOXES = torch.tensor([[20, 15, 20, 10, 0], [41, 15.5, 10, 5, math.atan2(4, 3)]])


def write_dota(root, text=ROWS, labels="labelTxt"):
    write_image(root / "images/P1.png")
    write_text(root / labels / "P1.txt", text)
    return root


FORMS = {
    "plain": ROWS,
    "header": "imagesource:GoogleEarth\ngsd:0.14\n" + ROWS,
    "bom and null gsd": "\ufeffimagesource:GF\ngsd:null\n" + ROWS,
    "bom": "\ufeff" + ROWS,
    "crlf and blank lines": "\r\n" + ROWS.replace("\n", " \r\n\r\n"),
    "tabs": ROWS.replace(" ", "\t"),
    "no difficulty": ROWS.replace(" 0\n", "\n"),
    "spaces and case": ROWS.replace("small-vehicle", "Small Vehicle"),
    "anticlockwise": "10 10 10 20 30 20 30 10 small-vehicle 0\n36 13 42 21 46 18 40 10 ship 0",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_objects(tmp_path, text):
    dataset = read_dataset(write_dota(tmp_path, text))
    objects = dataset.records[0].objects
    assert (dataset.format, len(dataset.classes), dataset.notes) == ("dota", 15, ())
    assert objects.labels.tolist() == [4, 6]
    assert not objects.ignored.any()
    assert ROTATED.iou(objects.boxes, BOXES).tolist() == pytest.approx([1, 1], abs=1e-4)


def test_difficult_and_cut_objects_are_ignored_unless_asked_for(tmp_path):
    text = "".join(f"10 10 30 10 30 20 10 20 ship {difficulty}\n" for difficulty in (0, 1, 2))
    dataset = read_dataset(write_dota(tmp_path, text, labels="annfiles"))
    assert dataset.records[0].objects.ignored.tolist() == [False, True, True]
    assert dataset.counting_difficult().records[0].objects.ignored.tolist() == [False] * 3


def test_an_empty_file_is_an_image_without_objects_and_a_line_has_no_area(tmp_path):
    write_dota(tmp_path, ROWS + "1 1 4 5 7 9 10 13 ship 0")
    write_image(tmp_path / "images/P2.JPG")
    write_text(tmp_path / "labelTxt/P2.txt", "")
    dataset = read_dataset(tmp_path)
    dataset.verify()
    assert [record.objects.boxes.shape for record in dataset.records] == [(2, 5), (0, 5)]
    assert dataset.notes == ("boxes without area, dropped: 1",)


def test_later_versions_and_own_classes(tmp_path):
    assert read_dataset(write_dota(tmp_path, ROWS.replace("ship", "helipad"))).classes[17] == "helipad"
    assert read_dataset(write_dota(tmp_path, ROWS.replace("ship", "cow"))).classes == ("cow", "small-vehicle")


def test_files_without_their_partner_are_listed_together(tmp_path):
    write_dota(tmp_path)
    write_image(tmp_path / "images/P2.png")
    write_text(tmp_path / "labelTxt/P3.txt", ROWS)
    with pytest.raises(InputError, match=r"(?s)\(2\).*P2\.png: there is no.*P3\.txt: its image is missing"):
        read_dataset(tmp_path).verify()


@pytest.mark.parametrize(
    "line",
    [
        "10 10 30 10 30 20 10 ship 0",
        "10 10 30 10 30 20 10 20 5 ship 0",
        "10 10 30 10 30 20 10 20",
        "10 10 30 10 30 20 10 nan ship 0",
        "10 10 30 10 30 20 10 20 ship 0.93",
        "0 0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2",
    ],
)
def test_a_bad_line_is_named(tmp_path, line):
    with pytest.raises(InputError, match=r"P1\.txt, line 3: "):
        read_dataset(write_dota(tmp_path, ROWS + line))


def test_splits_are_chosen_and_never_guessed(tmp_path):
    write_dota(tmp_path / "trainval", ROWS.replace("ship", "plane"))
    write_dota(tmp_path / "val")
    write_image(tmp_path / "test/images/P9.png")
    assert read_dataset(tmp_path, split="val").records[0].objects.labels.tolist() == [4, 6]
    with pytest.raises(InputError, match="several sets of labels"):
        read_dataset(tmp_path)
    for folder in (tmp_path, tmp_path / "val"):
        with pytest.raises(InputError, match="no labels for the split 'test'"):
            read_dataset(folder, split="test")


def test_a_horizontal_model_gets_the_box_around_the_labelled_corners(tmp_path):
    dataset = read_dataset(write_dota(tmp_path, "10 10 30 14 28 24 14 20 ship 1"))
    upright = dataset.for_model(["ship"], HORIZONTAL)
    assert objects_of(upright) == {"P1.png": [("ship", [10, 10, 30, 24])]}
    assert upright.records[0].objects.ignored.tolist() == [True]
    assert "horizontal boxes" in upright.notes[0]


def test_real_rectangles_are_as_small_as_opencvs(assets):
    cv2 = pytest.importorskip("cv2")
    folder = assets / "data/dota/scenes"
    for record in read_dataset(folder).records:
        lines = (folder / "labelTxt" / f"{record.path.stem}.txt").read_text().splitlines()[2:]
        quads = torch.tensor([[float(value) for value in line.split()[:8]] for line in lines]).view(-1, 4, 2)
        fitted = [cv2.minAreaRect(quad.numpy()) for quad in quads]
        theirs = torch.tensor([[*centre, *size, math.radians(angle)] for centre, size, angle in fitted])
        torch.testing.assert_close(record.objects.areas, ROTATED.areas(theirs), rtol=1e-4, atol=0)
        # Equally small rectangles may differ, as OpenCV's rounding picks one; but each holds every corner.
        boxes = record.objects.boxes[:, None]
        reach = rotate(quads - boxes[..., :2], -boxes[..., 4]).abs()
        assert (reach <= boxes[..., 2:4] / 2 + 1e-2).all()
        assert record.objects.ignored.tolist() == [line.split()[9] != "0" for line in lines]
