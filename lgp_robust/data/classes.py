"""Matching a data set's class names to a model's."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence

from lgp_robust.data.files import listing
from lgp_robust.errors import InputError

# Other names for COCO's classes: Pascal VOC's, which Darknet kept, and a spelling.
_SYNONYMS = {
    "aeroplane": "airplane",
    "hairdryer": "hairdrier",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def plain(name: str) -> str:
    """A name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name.casefold())


_EVER_LOOSER: tuple[Callable[[str], str], ...] = (
    str,
    plain,
    lambda name: _SYNONYMS.get(plain(name), plain(name)),
)


def match_classes(
    names: Sequence[str], used: Collection[str], model: Sequence[str], class_map: Mapping[str, str | None]
) -> dict[str, int]:
    """The model's label for each of the data's ``names`` that has one.

    Every name in ``used`` must get a label, or be dropped by ``class_map``.
    """
    names = list(dict.fromkeys(names))
    problems = []
    wanted: dict[str, str | None] = {}
    for key, value in class_map.items():
        rows = _alike(str(key), names)
        if len(rows) != 1:
            problems.append(f"--class-map names {key!r}, which is not one class of the data")
        wanted |= {names[row]: None if value is None else str(value) for row in rows}

    labels: dict[str, int] = {}
    for name in names:
        if (target := wanted.get(name, name)) is None:
            continue
        rows = _alike(target, model)
        if len(rows) == 1:
            labels[name] = rows[0]
        elif name in used or name in wanted:
            fits = " and ".join(f"{model[row]!r} (label {row})" for row in rows) or "no class of the model"
            problems.append(f"{target!r} matches {fits}")

    guessed = [name for name in labels if name in used and name not in wanted]
    for label in sorted({labels[name] for name in guessed}):
        if len(rivals := [name for name in guessed if labels[name] == label]) > 1:
            problems.append(f"the data keeps {rivals} apart, but each matches {model[label]!r}")

    if problems:
        example = json.dumps({"data name": "model name"})
        raise InputError(
            f"the data's classes do not match the model's:{listing(problems)}\n"
            f"The data has: {', '.join(names) or 'no labels'}\n"
            f"The model has: {', '.join(dict.fromkeys(model))}\n"
            f"Map them with --class-map '{example}', where null for the model's name drops the class."
        )
    return labels


def labels_named(names: Sequence[str], model: Sequence[str]) -> list[int]:
    """The model's labels for names that the user typed."""
    found = {name: _alike(name, model) for name in names}
    if unknown := [name for name, rows in found.items() if len(rows) != 1]:
        raise InputError(f"{unknown[0]!r} is not one of the model's classes: {', '.join(dict.fromkeys(model))}")
    return [label for (label,) in found.values()]


def _alike(name: str, among: Sequence[str]) -> list[int]:
    """The entries that are most nearly this name."""
    for key in _EVER_LOOSER:
        if rows := [row for row, other in enumerate(among) if key(other) == key(name)]:
            return rows
    return []
