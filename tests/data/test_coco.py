import json

import pytest
import torch

from lgp_robust.data import read_dataset
from lgp_robust.errors import InputError
from tests.data.files import COCO_OBJECTS, coco_content, objects_of, write_coco, write_image, write_text


def with_ids(spell_own, spell_reference):
    def change(content):
        for entry in content["images"] + content["categories"] + content["annotations"]:
            entry["id"] = spell_own(entry["id"])
        for entry in content["annotations"]:
            entry.update({key: spell_reference(entry[key]) for key in ("image_id", "category_id")})

    return change


def without(section, *keys):
    return lambda content: [entry.pop(key) for entry in content[section] for key in keys]


def with_parent(name):
    def change(content):
        for category in content["categories"]:
            category["supercategory"] = name
        content["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"})

    return change


def with_file_names(pattern):
    return lambda content: [e.update(file_name=pattern.format(e["file_name"])) for e in content["images"]]


EXPORTS = {
    "plain": lambda content: None,
    "ids from 0": with_ids(lambda id: id - 1, lambda id: id - 1),
    "text ids": with_ids("id-{}".format, "id-{}".format),
    "text and float ids mixed": with_ids(str, float),
    "no area or iscrowd": without("annotations", "area", "iscrowd", "id"),
    "no sizes": without("images", "height", "width"),
    "unused parent": with_parent("traffic"),
    "reversed": lambda content: [content[key].reverse() for key in ("images", "categories")],
    "server paths": with_file_names("../../media/upload/3/{}"),
    "windows paths": with_file_names("C:\\photos\\{}"),
}


@pytest.mark.parametrize("change", EXPORTS.values(), ids=EXPORTS)
def test_every_exporters_form_gives_the_same_objects(tmp_path, change):
    content = coco_content()
    change(content)
    dataset = read_dataset(write_coco(tmp_path, content))
    dataset.verify()
    assert dataset.classes == ("person", "car")
    assert objects_of(dataset) == COCO_OBJECTS
    assert dataset.records[0].objects.areas.tolist() == [200, 48]
    assert not dataset.records[0].objects.ignored.any()


def test_a_parent_named_as_its_child_is_one_class(tmp_path):
    content = coco_content()
    with_parent("car")(content)
    dataset = read_dataset(write_coco(tmp_path, content))
    assert sorted(dataset.classes) == ["car", "person"]
    assert objects_of(dataset) == COCO_OBJECTS


def test_backslashes_name_sub_folders(tmp_path):
    content = coco_content()
    with_file_names("day\\{}")(content)
    dataset = read_dataset(write_coco(tmp_path, content, images="images/day"))
    dataset.verify()
    assert [record.name for record in dataset.records] == ["day/a.jpg", "day/b.jpg"]


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_my_set.json", "images/my_set"),
        ("annotations/instances_default.json", "images"),
        ("valid/_annotations.coco.json", "valid"),
        ("labels.json", "data"),
    ],
)
def test_images_are_found_in_the_usual_layouts_from_the_file_or_its_folder(tmp_path, file, images):
    for given in (write_coco(tmp_path, file=file, images=images), tmp_path):
        dataset = read_dataset(given)
        assert dataset.records[0].path == tmp_path / images / "a.jpg"
        assert objects_of(dataset) == COCO_OBJECTS


def test_images_elsewhere_or_in_two_places_need_the_option(tmp_path):
    file = write_coco(tmp_path, images="photos")
    with pytest.raises(InputError, match=r"a\.jpg.*--images"):
        read_dataset(file)
    write_coco(tmp_path, images="images")
    write_coco(tmp_path, images="data")
    with pytest.raises(InputError, match=r"several folders.*--images"):
        read_dataset(file)
    assert read_dataset(file, images=tmp_path / "photos").records[0].path == tmp_path / "photos/a.jpg"


def test_odd_boxes_are_counted_and_the_rest_kept_as_pycocotools_keeps_them(tmp_path):
    content = coco_content()
    content["annotations"] = [
        {"image_id": 1, "category_id": 1, "bbox": box} | extra
        for box, extra in [
            ([5, 5, 0, 9], {}),
            ([20, 20, -4, -4], {}),
            ([50, -5, 30, 20], {"area": 17.5}),
            ([70, 0, 5, 5], {}),
            ([1, 1, 9, 9], {"iscrowd": 1}),
            ([2, 2, 9, 9], {"iscrowd": "0"}),
        ]
    ]
    dataset = read_dataset(write_coco(tmp_path, content))
    objects = dataset.records[0].objects
    assert objects.boxes.tolist() == [[50, -5, 80, 15], [70, 0, 75, 5], [1, 1, 10, 10], [2, 2, 11, 11]]
    assert objects.areas.tolist() == [17.5, 25, 81, 81]
    assert objects.ignored.tolist() == [False, False, True, False]
    assert [(note.split()[1], note[-1]) for note in dataset.notes] == [
        ("without", "2"),
        ("that", "1"),
        ("wholly", "1"),
    ]


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"image_id": 9}, r"annotations\[1\]: image_id 9"),
        ("annotations", {"category_id": 2}, r"annotations\[1\]: category_id 2"),
        ("annotations", {"bbox": [1, 2, 3, 4, 0.5]}, "bbox must be"),
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "nan is not a finite"),
        ("annotations", {"iscrowd": "maybe"}, "iscrowd must be"),
        ("annotations", {"area": -1}, "area is negative"),
        ("images", {"id": 1}, "image ids given twice"),
        ("images", {"file_name": "./a.jpg"}, "file names given twice"),
        ("categories", {"id": 1}, "category ids given twice"),
        ("categories", {"name": None}, r"categories\[1\]: 'name'"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, section, change, message):
    content = coco_content()
    content[section][1].update(change)
    with pytest.raises(InputError, match=rf"(?s)labels\.json.*{message}"):
        read_dataset(write_coco(tmp_path, content))


def test_normalised_boxes_are_refused(tmp_path):
    content = coco_content()
    for entry in content["annotations"]:
        entry["bbox"] = [0.5, 0.5, 0.2, 0.3]
    with pytest.raises(InputError, match="normalised"):
        read_dataset(write_coco(tmp_path, content))


def test_a_test_split_without_labels_is_refused(tmp_path):
    content = coco_content()
    del content["annotations"]
    with pytest.raises(InputError, match="unlabelled test split"):
        read_dataset(write_coco(tmp_path, content))


def test_a_folder_with_a_cut_off_file_is_not_taken_as_unlabelled(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "labels.json", json.dumps(coco_content())[:70])
    with pytest.raises(InputError, match=r"labels\.json, line 1: not valid JSON"):
        read_dataset(tmp_path)


def test_real_labels_equal_pycocotools(assets):
    from pycocotools.coco import COCO

    file = assets / "data/coco_val/annotations.json"
    official, dataset = COCO(file), read_dataset(file)
    records = {record.name: record for record in dataset.records}
    assert len(records) == len(official.imgs)
    for id, image in official.imgs.items():
        theirs, ours = official.imgToAnns[id], records[image["file_name"]].objects
        sizes = torch.cat([ours.boxes[:, :2], ours.boxes[:, 2:] - ours.boxes[:, :2]], dim=1)
        assert sizes.flatten().tolist() == pytest.approx([v for a in theirs for v in a["bbox"]], abs=1e-3)
        assert ours.areas.tolist() == pytest.approx([a["area"] for a in theirs])
        assert ours.ignored.tolist() == [bool(a["iscrowd"]) for a in theirs]
        names = [official.cats[a["category_id"]]["name"] for a in theirs]
        assert [dataset.classes[label] for label in ours.labels] == names
