"""DOTA's text labels: one file per image, and one quadrilateral per line."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lgp_robust.boxes import ROTATED
from lgp_robust.data.classes import plain
from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.data.files import files_below, number, parse_lines, raise_all
from lgp_robust.data.images import is_image
from lgp_robust.data.labels import labelled_dataset, with_quadrilaterals
from lgp_robust.errors import InputError

# In mmrotate's order. Version 1.0 has the first 15, version 1.5 has 16, and version 2.0 all.
_CLASSES = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
    "container-crane",
    "airport",
    "helipad",
)
_VERSIONS = (15, 16, 18)
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+]?\d*\.?\d+")


class _Row(NamedTuple):
    corners: list[float]
    name: str
    difficult: bool


def is_label_folder(path: Path) -> bool:
    return path.name.lower().startswith(("labeltxt", "annfiles"))


def source_of(file: Path) -> Path | None:
    """The label folder that the file is in, if any."""
    return next(filter(is_label_folder, file.parents), None) if _is_label(file) else None


def read(path: Path, images: Path | None, split: str | None) -> Dataset:
    images = images or _image_folder(path)
    problems: list[str] = []
    rows = {
        file.relative_to(path).with_suffix(""): parse_lines(file, _row, problems)
        for file in filter(_is_label, files_below(path))
    }
    raise_all("DOTA labels that cannot be read", problems)
    classes, labels = _classes({row.name for each in rows.values() for row in each})

    records: list[tuple[Path, Record]] = []
    for file in filter(is_image, files_below(images)):
        name = file.relative_to(images)
        record = Record.measured(name.as_posix(), file)
        if (stem := name.with_suffix("")) not in rows:
            problem = f"{file}: there is no {path / stem}.txt; an image without objects needs an empty one"
            record = replace(record, problem=problem)
        records.append((stem, record))
    for stem in sorted(rows.keys() - {stem for stem, _ in records}):
        problem = f"{path / stem}.txt: its image is missing from {images}"
        records.append((stem, Record(stem.as_posix(), images / stem, (0, 0), None, problem=problem)))

    labelled = []
    for stem, record in records:
        own = rows.get(stem, [])
        corners, difficult = [row.corners for row in own], [row.difficult for row in own]
        labelled.append(with_quadrilaterals(record, corners, [labels[row.name] for row in own], difficult))
    return replace(labelled_dataset(path, "dota", classes, ROTATED, labelled), ids=dict(enumerate(classes)))


def _is_label(file: Path) -> bool:
    return file.suffix.lower() == ".txt"


def _image_folder(labels: Path) -> Path:
    # The official download nests labelTxt-v1.0/labelTxt/ beside images/.
    root = next(folder for folder in labels.absolute().parents if not is_label_folder(folder))
    if not (root / "images").is_dir():
        raise InputError(f"{labels}: there is no images/ beside it; give the images' folder with --images")
    return root / "images"


def _row(line: str) -> _Row | None:
    if _HEADER.match(line):
        return None
    fields = line.split()
    words = fields[8:]
    difficulty = number(words.pop()) if len(words) > 1 and _NUMERIC.fullmatch(words[-1]) else 0
    # A number that begins a longer name, or has a fraction, is a stray coordinate or a score.
    if not words or (_NUMERIC.fullmatch(words[0]) and not (len(words) == 1 and words[0].isdecimal())):
        raise ValueError(f"expected 'x1 y1 x2 y2 x3 y3 x4 y4 class [difficulty]', not {line!r:.100}")
    # mmrotate's splitter writes 2 for objects that a tile's edge cuts.
    if difficulty not in (0, 1, 2):
        raise ValueError(f"the difficulty must be 0, 1 or 2, not {fields[-1]}")
    return _Row([number(field) for field in fields[:8]], " ".join(words), difficulty > 0)


def _classes(names: Collection[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the label of each name as it is spelled in the files."""
    for count in _VERSIONS:
        known = {plain(name): label for label, name in enumerate(_CLASSES[:count])}
        if all(plain(name) in known for name in names):
            return _CLASSES[:count], {name: known[plain(name)] for name in names}
    classes = tuple(sorted(names))
    return classes, {name: label for label, name in enumerate(classes)}
