"""The output folder: what a run keeps there, and how it is kept apart from any other run."""

import hashlib
import itertools
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lgp_robust.analysis.stored import GALLERY, RESULTS
from lgp_robust.errors import InputError, OutputError
from lgp_robust.writing import DRAFTS, remove, write_text

CONFIG, REPORT, IMAGES, DETECTIONS = "config.yaml", "report.html", "images", "detections"
TRANSFER = "transfer.json"
_EVALUATION_FILES = (RESULTS, REPORT, GALLERY)
# What an interrupted run goes on from. It is removed when the command has finished.
UNFINISHED = "unfinished"
# Marks a folder as a run's own, so that nobody's data set is taken for one.
_MARKER = ".lgp-robust"
_KEY, _COMMAND, _LOCK = "key", ".command", ".lock"
_OUT_VARIABLE = "LGP_ROBUST_RUN_FOLDER"


def is_main_process() -> bool:
    """Lightning runs the program again with LOCAL_RANK set. Outside torchrun, a RANK is some other scheduler's."""
    return os.environ.get("RANK" if "TORCHELASTIC_RUN_ID" in os.environ else "LOCAL_RANK", "0") == "0"


def prepare(out: Path, config: dict[str, Any], key: str, files: Sequence[str], folders: Sequence[str] = ()) -> None:
    """Make the folder this run's, and write the config that repeats it.

    Unless it holds an unfinished attempt with the same ``key``, what another run left moves to ``previous-N/``.

    Args:
        files: What the run writes, besides its config.
        folders: The folders that it fills, which must not hold anyone else's files.
    """
    for path in (out / name for name in (*folders, UNFINISHED)):
        if path.exists() and not _is_ours(path) and (path.is_file() or any(path.iterdir())):
            raise InputError(f"{path} holds other files, which could be overwritten; choose another --out")
    stamp = out / UNFINISHED / _KEY
    with _writing(out):
        if not stamp.is_file() or stamp.read_text() != key:
            _set_aside(out, files)
        for name in (*folders, UNFINISHED):
            (out / name).mkdir(parents=True, exist_ok=True)
            (out / name / _MARKER).touch()
    write_text(out / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    write_text(stamp, key)


def prepare_evaluation(out: Path, config: dict[str, Any], key: str, inputs: Iterable[Path]) -> None:
    images = (out / IMAGES).resolve()
    if (config["save_images"] or _is_ours(images)) and any(path.resolve().is_relative_to(images) for path in inputs):
        raise InputError(f"the input images lie in {out / IMAGES}, which is the run's to write; choose another --out")
    folders = [IMAGES] * config["save_images"] + [DETECTIONS] * config["save_detections"]
    prepare(out, config, key, _EVALUATION_FILES, folders)


def vacate(out: Path) -> None:
    """Set aside the files of an earlier command, before a page about several runs is written."""
    _set_aside(out, (*_EVALUATION_FILES, TRANSFER))


def _set_aside(out: Path, files: Sequence[str]) -> None:
    """The journal moves last, so that no interruption leaves another run's files in a folder that looks new."""
    earlier = [out / name for name in (*files, CONFIG) if (out / name).exists()]
    if earlier := earlier + [out / name for name in (IMAGES, DETECTIONS, UNFINISHED) if _is_ours(out / name)]:
        aside = next(path for n in itertools.count(1) if not (path := out / f"previous-{n}").exists())
        with _writing(out):
            aside.mkdir()
            for path in earlier:
                path.rename(aside / path.name)


def finish(out: Path) -> None:
    """Forget how to go on, so that the same command measures afresh."""
    if is_main_process() and _is_ours(out / UNFINISHED):
        (out / UNFINISHED / _KEY).unlink(missing_ok=True)
        for draft in [*out.glob(DRAFTS), *(out / IMAGES).rglob(DRAFTS), *(out / DETECTIONS).rglob(DRAFTS)]:
            remove(draft)
        # The marker goes last, or an interruption here would leave what looks like someone else's folder.
        for path in sorted((out / UNFINISHED).iterdir(), key=lambda path: path.name == _MARKER):
            remove(path)
        (out / UNFINISHED).rmdir()


@contextmanager
def claimed(out: Path | None, name: str, words: Sequence[str]) -> Iterator[Path]:
    """A command's folder, which no other command may use meanwhile.

    Without ``out``, it is the folder under runs/ that the same words left unfinished, or else a new one.
    """
    command = hashlib.sha256(json.dumps([name, *words]).encode()).hexdigest()
    if not is_main_process():
        if out is None and _OUT_VARIABLE not in os.environ:
            raise InputError("under torchrun, give --out a folder that all processes share")
        yield out or Path(os.environ[_OUT_VARIABLE])
        return
    root = out or _default_folder(name, command)
    # Lightning's other processes inherit the choice.
    os.environ[_OUT_VARIABLE] = str(root)
    with locked(root):
        if out is None:
            write_text(root / _COMMAND, command)
        yield root
        (root / _COMMAND).unlink(missing_ok=True)


@contextmanager
def locked(root: Path | None) -> Iterator[None]:
    """The main process holds the folder, if there is one. A folder that this makes is not left behind empty."""
    if root is None or not is_main_process():
        yield
        return
    new = not root.exists()
    lock = FileLock(root / _LOCK, blocking=False)
    with _writing(root):
        root.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing to {root}; wait for it, or choose another --out") from None
    try:
        yield
    finally:
        lock.release()
        (root / _LOCK).unlink(missing_ok=True)
        if new and {path.name for path in root.iterdir()} <= {_COMMAND}:
            (root / _COMMAND).unlink(missing_ok=True)
            root.rmdir()


def _default_folder(name: str, command: str) -> Path:
    if left := [path.parent for path in Path("runs").glob(f"*/{_COMMAND}") if path.read_text() == command]:
        return max(left)
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return Path(next(path for path in paths if not Path(path).exists()))


def _is_ours(folder: Path) -> bool:
    return (folder / _MARKER).exists()


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write to {out}: {error.strerror}") from error
