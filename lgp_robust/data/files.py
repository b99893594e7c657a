"""Finding and reading the files of a data set, with errors that name them."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from lgp_robust.data.limits import MOST_OBJECTS, MOST_TEXT_BYTES
from lgp_robust.errors import InputError

T = TypeVar("T")

_MOST_LISTED = 100


def files_below(folder: Path) -> list[Path]:
    """Every file at any depth, sorted, through links, without hidden files and archivers' leftovers."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    found: list[Path] = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        # A link to a folder above would list every file again and again.
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        found += [here / name for name in files if not name.startswith(".")]
    return sorted(found)


def read_text(path: Path, most_bytes: int = MOST_TEXT_BYTES) -> str:
    try:
        if (size := path.stat().st_size) > most_bytes:
            raise InputError(f"{path} has {size >> 20:,} MiB, and the limit is {most_bytes >> 20:,}; split it up")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from error


def parse_lines(
    path: Path, parse: Callable[[str], T | None], problems: list[str], most: float = MOST_OBJECTS
) -> list[T]:
    """What ``parse`` makes of each line that is not blank. Its ValueErrors are added to ``problems``."""
    rows, lines = [], read_text(path).split("\n")
    if len(lines) > most and (count := sum(map(bool, map(str.strip, lines)))) > most:
        raise InputError(too_many_objects(path, count))
    for place, line in enumerate(lines, start=1):
        try:
            if line.strip() and (row := parse(line.strip())) is not None:
                rows.append(row)
        except ValueError as error:
            problems.append(f"{path}, line {place}: {error}")
    return rows


def too_many_objects(where: object, count: int) -> str:
    return f"{where} has {count:,} objects, and the limit is {MOST_OBJECTS:,} an image; cut it into tiles"


def number(value: object, field: str = "") -> float:
    """A finite number, from a number or its text."""
    try:
        if isinstance(value, int | float | str) and math.isfinite(result := float(value)):
            return result
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{field} {value!r:.60} is not a finite number".lstrip())


def raise_all(heading: str, problems: Sequence[str]) -> None:
    """One error for all the problems, if there are any, so that they can be mended in one go."""
    if problems:
        raise InputError(f"{heading} ({len(problems)}):{listing(problems)}")


def listing(entries: Iterable[object]) -> str:
    """Entries on indented lines of their own, to follow a message."""
    lines = [str(entry) for entry in entries]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    return "".join(f"\n  {line}" for line in lines)


def counted(count: int, what: str) -> list[str]:
    """A note that says how many there are of something, unless there are none."""
    return [f"{what}: {count}"] if count else []
