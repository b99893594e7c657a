"""COCO's JSON, as COCO itself, CVAT, Label Studio, Roboflow and FiftyOne write it."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.data.files import counted, listing, number, raise_all, read_text, too_many_objects
from lgp_robust.data.labels import labelled_dataset
from lgp_robust.data.limits import MOST_ANNOTATION_BYTES, MOST_OBJECTS
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects

T = TypeVar("T")
Entry = Mapping[str, Any]

_SNIFFED_BYTES = 1 << 20
_PROBED_IMAGES = 200
_FLAGS = {"0": False, "1": True, "false": False, "true": True}


class _Image(NamedTuple):
    id: str
    name: str
    size: tuple[int, int] | None


class _Category(NamedTuple):
    id: str
    name: str
    parent: object


class _Annotation(NamedTuple):
    image: str
    category: str
    box: tuple[float, float, float, float]
    crowd: bool
    area: float
    turned: bool


def source_of(file: Path) -> Path | None:
    """The file, if it starts like COCO's JSON. Parsing would take a minute for COCO's own folder."""
    if file.suffix.lower() != ".json" or not file.is_file():
        return None
    with file.open("rb") as opened:
        start = opened.read(_SNIFFED_BYTES)
    alike = b'"file_name"' in start or (b'"annotations"' in start and b'"image_id"' in start)
    # An empty file is a failed export, which must not make its folder look unlabelled.
    return file if alike or not start.strip() else None


def read(path: Path, images: Path | None, split: str | None) -> Dataset:
    try:
        content = json.loads(read_text(path, MOST_ANNOTATION_BYTES), object_hook=_without_masks)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    if not isinstance(content, dict) or not content.get("images"):
        raise InputError(
            f"{path}: COCO labels are an object with lists of 'images', 'annotations' and 'categories', "
            "and this file lists no images"
        )
    entries = _parse(path, content, "images", _image)
    categories = _parse(path, content, "categories", _category)
    for what, keys in (
        ("image ids", [entry.id for entry in entries]),
        ("file names", [entry.name for entry in entries]),
        ("category ids", [category.id for category in categories]),
    ):
        raise_all(f"{path}: {what} given twice", [key for key, count in Counter(keys).items() if count > 1])

    ids, names = {entry.id for entry in entries}, {category.id: category.name for category in categories}
    annotations = _parse(path, content, "annotations", lambda entry: _annotation(entry, ids, names))
    by_image = defaultdict(list)
    for annotation in annotations:
        by_image[annotation.image].append(annotation)
    for entry in entries:
        if len(by_image[entry.id]) > MOST_OBJECTS:
            raise InputError(too_many_objects(f"{path}: {entry.name}", len(by_image[entry.id])))

    classes = _classes(categories, {annotation.category for annotation in annotations})
    labels = {name: label for label, name in enumerate(classes)}
    folder, files = _find_images(path, [entry.name for entry in entries], images)
    records = []
    for entry, name, raw in zip(entries, files, content["images"], strict=True):
        file = folder / name
        record = Record(name, file, entry.size, None) if entry.size else Record.measured(name, file)
        records.append(replace(record, objects=_objects(by_image[entry.id], labels), id=raw["id"]))
    notes = [
        *counted(
            sum(entry.name != name for entry, name in zip(entries, files, strict=True)),
            "images found by their file name, without the folders that the labels give",
        ),
        *counted(
            sum(annotation.turned for annotation in annotations),
            "boxes whose CVAT rotation is left out, as pycocotools leaves it (export YOLO-OBB to keep it)",
        ),
    ]
    given = zip(reversed(categories), reversed(content.get("categories") or []), strict=True)
    category_ids = {labels[category.name]: raw["id"] for category, raw in given if category.name in labels}
    return replace(labelled_dataset(path, "coco", classes, HORIZONTAL, records, notes), ids=category_ids)


def _without_masks(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a file, and would take gigabytes as Python floats."""
    entry.pop("segmentation", None)
    return entry


def _parse(path: Path, content: Entry, section: str, parse: Callable[[Entry], T]) -> list[T]:
    entries = content.get(section) or []
    if not isinstance(entries, list):
        raise InputError(f"{path}: '{section}' must be a list, not {entries!r:.60}")
    parsed, problems = [], []
    for place, entry in enumerate(entries):
        try:
            if not isinstance(entry, dict):
                raise ValueError(f"expected an object, not {entry!r:.60}")
            parsed.append(parse(entry))
        except KeyError as error:
            problems.append(f"{section}[{place}]: {error} is missing")
        except ValueError as error:
            problems.append(f"{section}[{place}]: {error}")
    raise_all(f"{path}: entries that cannot be read", problems)
    return parsed


def _key(value: object) -> str:
    """One spelling for 7, 7.0 and "7", which exporters mix."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _text(entry: Entry, field: str) -> str:
    if not isinstance(value := entry[field], str | int) or not str(value).strip():
        raise ValueError(f"'{field}' must be a name, not {value!r:.60}")
    return str(value)


def _image(entry: Entry) -> _Image:
    name = posixpath.normpath(_text(entry, "file_name").replace("\\", "/"))
    height, width = (round(number(entry.get(side) or 0, side)) for side in ("height", "width"))
    return _Image(_key(entry["id"]), name, (height, width) if height > 0 and width > 0 else None)


def _category(entry: Entry) -> _Category:
    return _Category(_key(entry["id"]), _text(entry, "name").strip(), entry.get("supercategory"))


def _annotation(entry: Entry, images: set[str], categories: Mapping[str, str]) -> _Annotation:
    image, category, box = _key(entry["image_id"]), _key(entry["category_id"]), entry["bbox"]
    if image not in images:
        raise ValueError(f"image_id {image} is not among the images")
    if category not in categories:
        raise ValueError(f"category_id {category} is not among the categories")
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], not {box!r:.60}")
    x, y, width, height = (number(value, "bbox") for value in box)
    area = width * height if entry.get("area") is None else number(entry["area"], "area")
    if area < 0 < min(width, height):
        raise ValueError(f"area is negative: {area}")
    if (crowd := _FLAGS.get(_key(entry.get("iscrowd") or 0).lower())) is None:
        raise ValueError(f"iscrowd must be 0 or 1, not {entry['iscrowd']!r:.60}")
    attributes = entry.get("attributes")
    turned = isinstance(attributes, dict) and bool(attributes.get("rotation"))
    return _Annotation(image, categories[category], (x, y, x + width, y + height), crowd, area, turned)


def _classes(categories: Sequence[_Category], used: set[str]) -> list[str]:
    """The names in the order of their ids, without the unused parent that Roboflow adds."""
    if all(category.id.isdecimal() for category in categories):
        categories = sorted(categories, key=lambda category: int(category.id))
    parents = {str(category.parent) for category in categories if category.parent != category.name}
    names = dict.fromkeys(category.name for category in categories)
    return [name for name in names if name in used or name not in parents]


def _objects(annotations: Sequence[_Annotation], labels: Mapping[str, int]) -> Objects:
    return Objects.of(
        torch.tensor([annotation.box for annotation in annotations]),
        torch.tensor([labels[annotation.category] for annotation in annotations]),
        torch.tensor([annotation.crowd for annotation in annotations]),
        torch.tensor([annotation.area for annotation in annotations]),
    )


def _usual_folders(path: Path) -> list[Path]:
    here = path.absolute().parent
    roots = [here, here.parent] if here.name.lower().startswith("annotation") else [here]
    # instances_val2017.json goes with val2017/, and CVAT's instances_my_set.json with images/my_set/.
    words = path.stem.split("_")
    subsets = ["_".join(words[start:]) for start in range(len(words))]
    below = ["", "images", "data", *subsets, *(f"images/{subset}" for subset in subsets)]
    return [root / name for root in roots for name in below if (root / name).is_dir()]


def _find_images(path: Path, names: list[str], given: Path | None) -> tuple[Path, list[str]]:
    """The folder that holds the most of the images, and their names below it."""
    folders = [given] if given else _usual_folders(path)
    # Label Studio writes the paths of its own server, and exports the files into one folder.
    bare = [posixpath.basename(name) for name in names]
    for spelling in [names, bare] if len(set(bare)) == len(bare) else [names]:
        probes = spelling[:: 1 + len(spelling) // _PROBED_IMAGES]
        hits = {
            folder: frozenset((folder / name).resolve() for name in probes if (folder / name).is_file())
            for folder in folders
        }
        if most := max(map(len, hits.values())):
            best = [folder for folder in folders if len(hits[folder]) == most]
            if len({hits[folder] for folder in best}) > 1:
                raise InputError(f"{path}: several folders hold its images; choose with --images:{listing(best)}")
            return best[0], spelling
    raise InputError(
        f"{path}: its images, such as {names[0]}, were not found; give their folder with --images. "
        f"Looked in:{listing(folders)}"
    )
