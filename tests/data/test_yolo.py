import pytest

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.data import read_dataset
from lgp_robust.errors import InputError
from tests.data.files import objects_of, write_image, write_text

NAMES = "names: [cat, dog]\n"
ROWS = "1 0.25 0.5 0.1 0.5\n0 0.5 0.25 0.5 0.25\n"
OBJECTS = {"a.jpg": [("dog", [12, 10, 18, 30]), ("cat", [15, 5, 45, 15])]}


def write_yolo(root, config="val: images/val\n" + NAMES, rows=ROWS, folder="images/val"):
    write_image(root / folder / "a.jpg")
    write_text(root / folder.replace("images", "labels") / "a.txt", rows)
    return write_text(root / "data.yaml", config)


LAYOUTS = {
    "ultralytics": ("path: .\nval: images/val\nnames:\n  1: dog\n  0: cat\n", "images/val"),
    "roboflow": ("train: ../train/images\nval: ../valid/images\nnc: 2\n" + NAMES, "valid/images"),
    "windows": ("\ufeffpath: C:\\sets\\pets\r\nvalid: images\\val\r\n" + NAMES, "images/val"),
    "list file": ("val: [val.txt]\n" + NAMES, "images/val"),
    "labels beside images": ("val: photos\n" + NAMES, "photos"),
}


@pytest.mark.parametrize(("config", "folder"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_objects(tmp_path, config, folder):
    write_text(tmp_path / "val.txt", "./images/val/a.jpg\r\n")
    for given in (write_yolo(tmp_path, config, folder=folder), tmp_path):
        dataset = read_dataset(given)
        dataset.verify()
        assert objects_of(dataset) == OBJECTS


@pytest.mark.parametrize("polygon", ["0.25 0.125 0.75 0.125 0.5 0.375", ".25 .2 .5 .125 .75 .2 .5 .375"])
def test_polygons_among_boxes_become_boxes(tmp_path, polygon):
    assert objects_of(read_dataset(write_yolo(tmp_path, rows=f"1 0.25 0.5 0.1 0.5\n0 {polygon}"))) == OBJECTS


def test_keypoints_are_not_read_as_a_polygon(tmp_path):
    config, rows = "val: images/val\nkpt_shape: [2, 2]\n" + NAMES, ROWS.replace("\n", " 0.1 0.1 0.9 0.9\n")
    assert objects_of(read_dataset(write_yolo(tmp_path, config, rows))) == OBJECTS


def test_oriented_rows_are_fitted_in_pixels_not_in_shares(tmp_path):
    corners = [(40, 10), (46, 18), (42, 21), (36, 13)]
    dataset = read_dataset(write_yolo(tmp_path, rows="0 " + " ".join(f"{x / 60} {y / 40}" for x, y in corners)))
    (box,) = dataset.records[0].objects.boxes.tolist()
    assert dataset.box_type is ROTATED
    assert [*box[:2], *sorted(box[2:4])] == pytest.approx([41, 15.5, 5, 10])
    assert objects_of(dataset.for_model(["cat"], HORIZONTAL)) == {"a.jpg": [("cat", [36, 10, 46, 21])]}


def test_backgrounds_and_repeats_are_counted_and_a_lost_image_is_found(tmp_path):
    file = write_yolo(tmp_path, rows=ROWS * 2)
    write_image(tmp_path / "images/val/b.jpg")
    dataset = read_dataset(file)
    assert objects_of(dataset) == OBJECTS | {"b.jpg": []}
    assert [note[-1] for note in dataset.notes] == ["1", "2"]
    write_text(tmp_path / "labels/val/c.txt", ROWS)
    with pytest.raises(InputError, match=r"c\.txt: its image is missing"):
        read_dataset(file).verify()


def test_names_stay_text(tmp_path):
    assert read_dataset(write_yolo(tmp_path, "val: images/val\nnames: [no, 007]")).classes == ("no", "007")


def test_a_split_is_chosen_or_refused(tmp_path):
    file = write_yolo(tmp_path, "train: images/train\nval: images/val\ntest: images/test\n" + NAMES)
    write_image(tmp_path / "images/train/t.jpg")
    write_text(tmp_path / "labels/train/t.txt", ROWS)
    write_image(tmp_path / "images/test/u.jpg")
    assert list(objects_of(read_dataset(file, split="train"))) == ["t.jpg"]
    with pytest.raises(InputError, match="unlabelled test split"):
        read_dataset(file, split="test")
    with pytest.raises(InputError, match="no 'night' images"):
        read_dataset(file, split="night")


def test_a_neighbouring_data_set_is_not_read_in_place_of_this_one(tmp_path):
    write_yolo(tmp_path, folder="valid/images")
    file = write_yolo(tmp_path / "mine", "val: ../valid/images\n" + NAMES, folder="valid/images")
    with pytest.raises(InputError, match="could be either"):
        read_dataset(file)


@pytest.mark.parametrize(
    "row",
    ["2 .5 .5 .1 .1", "-1 .5 .5 .1 .1", "0 30 20 6 4", "0 .5 .5 .1 .1 .9", "0 0,5 0,5 0,1 0,1", "0 .5 .5"],
)
def test_a_bad_row_is_named(tmp_path, row):
    with pytest.raises(InputError, match=r"a\.txt, line 3: "):
        read_dataset(write_yolo(tmp_path, rows=ROWS + row))


@pytest.mark.parametrize("names", ["", "names: {1: cat, 2: dog}", "nc: 3\n" + NAMES, "names: [cat"])
def test_bad_names_are_refused(tmp_path, names):
    with pytest.raises(InputError, match=r"data\.yaml: .*(names|YAML)"):
        read_dataset(write_yolo(tmp_path, "val: images/val\n" + names))
