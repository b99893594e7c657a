"""Ultralytics' ``data.yaml``, with boxes, polygons or oriented boxes in one text file per image."""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.data.files import counted, files_below, listing, number, parse_lines, raise_all, read_text
from lgp_robust.data.images import is_image
from lgp_robust.data.labels import labelled_dataset, with_quadrilaterals
from lgp_robust.data.splits import spellings
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects

SUFFIXES = (".yaml", ".yml")

_NULLS = ("", "~", "null")
# Corners may lie off the image, but a whole image away they are pixels or percentages.
_LOWEST, _HIGHEST = -1.0, 2.0


class _Row(NamedTuple):
    """``points`` is ``x1, y1, x2, y2 ...`` as shares of the image: two corners, or an outline."""

    label: int
    points: tuple[float, ...]


def source_of(file: Path) -> Path | None:
    """The file, if it is YAML that has the usual name or that names classes."""
    if file.suffix.lower() not in SUFFIXES or not file.is_file():
        return None
    named = file.stem in ("data", "dataset") or re.search(rb"(?m)^\W*names\W*:", file.read_bytes())
    return file if named else None


def read(path: Path, images: Path | None, split: str | None) -> Dataset:
    try:
        # As text, or the classes "no", "on" and "007" would become False, True and 7.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected a YOLO data file, with 'names' and 'val'")
    classes = _classes(path, config)
    if images and split:
        raise InputError(f"{path}: --images and --split both choose the images; give one of them")
    root, notes = _root(path, config)
    sources = [_tidy(images)] if images else _sources(path, config, root, split or "val")
    files = _image_files(sources, root)
    if not files:
        raise InputError(f"{path}: there are no images in:{listing(sources)}")

    problems: list[str] = []
    parse = partial(_row, class_count=len(classes), keypoints="kpt_shape" in config)
    label_files = [_label_file(file) for file in files]
    written = [parse_lines(file, parse, problems) if file.exists() else [] for file in label_files]
    raise_all("YOLO labels that cannot be read", problems)
    rows = [list(dict.fromkeys(each)) for each in written]
    rotated = all(len(row.points) == 8 for each in rows for row in each)

    folder = os.path.commonpath([source for source in sources if source.is_dir()] + [f.parent for f in files])
    records = [
        _labelled(Record.measured(file.relative_to(folder).as_posix(), file), each, rotated)
        for file, each in zip(files, rows, strict=True)
    ]
    records += _without_images(sources, label_files)
    unlabelled = sum(not file.exists() for file in label_files)
    notes += counted(unlabelled, "images without a label file, taken to hold no objects")
    notes += counted(sum(map(len, written)) - sum(map(len, rows)), "repeated label rows, dropped")
    return labelled_dataset(path, "yolo", classes, ROTATED if rotated else HORIZONTAL, records, notes)


def _classes(path: Path, config: Mapping[str, Any]) -> list[str]:
    names = config.get("names")
    if isinstance(names, dict):
        if set(names) != {str(label) for label in range(len(names))}:
            raise InputError(f"{path}: 'names' must be numbered 0 to {len(names) - 1}, not {', '.join(names)}")
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{path}: 'names' must list the classes, but is {names!r:.80}")
    if config.get("nc", "") not in (*_NULLS, str(len(names)), f"{len(names)}.0"):
        raise InputError(f"{path}: 'nc' is {config['nc']}, but 'names' lists {len(names)} classes")
    return [name.strip() for name in names]


def _tidy(path: Path) -> Path:
    """Absolute and without ``..``. Links stay, as labels/ lies beside a linked images/, not its target."""
    return Path(os.path.normpath(path.absolute()))


def _written_path(text: str) -> Path:
    return Path(text.strip().replace("\\", "/"))


def _root(path: Path, config: Mapping[str, Any]) -> tuple[Path, list[str]]:
    """The folder that the splits are relative to, and a note if it is not the one that the file gives."""
    here = path.parent.resolve()
    if (stated := str(config.get("path", ""))) in _NULLS:
        return here, []
    # Ultralytics takes a relative path from the working folder, or from the one that holds its data sets.
    for base in (here, Path.cwd(), here.parent):
        if (root := base / _written_path(stated)).is_dir():
            return root.resolve(), []
    return here, [f"{path.name} gives the path {stated}, which does not exist; its own folder is used"]


def _sources(path: Path, config: Mapping[str, Any], root: Path, split: str) -> list[Path]:
    """The folders and list files of a split."""
    entries = next((config[key] for key in spellings(split) if config.get(key, "") not in _NULLS), None)
    if not entries:
        raise InputError(f"{path} has no '{split}' images; choose one of its splits with --split")
    sources = []
    for entry in entries if isinstance(entries, list) else [entries]:
        written = _written_path(str(entry))
        # Roboflow writes ../valid/images for the valid/images beside the file.
        places = dict.fromkeys(_tidy(root / each) for each in (written, written.as_posix().removeprefix("../")))
        found = [place for place in places if place.exists()]
        if len(found) != 1:
            cause = "could be either of these; write the one that is meant" if found else "was not found at"
            raise InputError(f"{path}: '{split}: {entry}' {cause}:{listing(places)}")
        sources += found
    return sources


def _image_files(sources: Sequence[Path], root: Path) -> list[Path]:
    files: list[Path] = []
    for source in sources:
        if source.is_dir():
            files += filter(is_image, files_below(source))
            continue
        for listed in [source] if is_image(source) else parse_lines(source, _written_path, [], math.inf):
            places = [_tidy(base / listed) for base in (source.parent, root, root.parent)]
            files.append(next(filter(Path.exists, places), places[0]))
    raise_all("images listed twice", [str(file) for file, count in Counter(files).items() if count > 1])
    return files


def _label_folder(folder: Path) -> Path:
    """As Ultralytics finds it: the last ``images`` in the path becomes ``labels``."""
    for above in (folder, *folder.parents):
        if above.name == "images":
            return above.with_name("labels") / folder.relative_to(above)
    return folder


def _label_file(image: Path) -> Path:
    return _label_folder(image.parent) / f"{image.stem}.txt"


def _without_images(sources: Sequence[Path], label_files: Sequence[Path]) -> list[Record]:
    """A record for each label file whose image is missing, for ``verify`` to list."""
    known = set(label_files)
    nothing = torch.zeros(0)
    return [
        Record(
            file.relative_to(folder).as_posix(),
            file,
            (0, 0),
            Objects.of(nothing, nothing),
            problem=f"{file}: its image is missing from {source}",
        )
        for source in sources
        if source.is_dir() and (folder := _label_folder(source)).is_dir()
        for file in files_below(folder)
        # LabelImg keeps its class list among the labels.
        if file.suffix.lower() == ".txt" and file not in known and file.name != "classes.txt"
    ]


def _row(line: str, class_count: int, keypoints: bool) -> _Row:
    fields = line.split()
    label, *values = map(number, fields[:5] if keypoints else fields)
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"expected 'class x y width height' or 'class x1 y1 x2 y2 x3 y3 ...', not {line!r:.100}")
    if not (label.is_integer() and 0 <= label < class_count):
        raise ValueError(f"class {fields[0]} is not one of the {class_count} in 'names', which count from 0")
    if not _LOWEST <= min(values) <= max(values) <= _HIGHEST:
        raise ValueError(f"coordinates must be shares of the image's size, in 0..1, not {line!r:.100}")
    if len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return _Row(int(label), tuple(values))


def _labelled(record: Record, rows: Sequence[_Row], rotated: bool) -> Record:
    # An unreadable image has no size, and its boxes should not be counted as having no area.
    height, width = (max(side, 1) for side in record.size)
    outlines = [[share * (height if place % 2 else width) for place, share in enumerate(row.points)] for row in rows]
    labels = [row.label for row in rows]
    if rotated:
        return with_quadrilaterals(record, outlines, labels, [False] * len(rows))
    # Two corners stay in their order, so that a negative width shows.
    boxes = [xy if len(xy) == 4 else [min(xy[::2]), min(xy[1::2]), max(xy[::2]), max(xy[1::2])] for xy in outlines]
    return replace(record, objects=Objects.of(torch.tensor(boxes), torch.tensor(labels)))
