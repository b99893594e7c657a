"""Files that are either whole or absent, whenever the process dies or the disk fills."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lgp_robust.errors import OutputError

# What a killed process can leave behind.
DRAFTS = ".*.part"


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A hidden path to write a file or a folder to, which takes the real name once it is on the disk."""
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        for each in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            with each.open("rb+") as file:
                os.fsync(file.fileno())
        if path.is_dir() and draft.is_dir():
            shutil.rmtree(path)
        draft.replace(path)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with whole(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, content: str) -> None:
    # File names that are not valid Unicode reach the reports.
    write_bytes(path, content.encode(errors="backslashreplace"))
