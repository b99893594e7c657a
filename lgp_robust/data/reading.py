"""From what the user points at to the reader of its format."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from lgp_robust.collector import uncollected
from lgp_robust.data import coco, dota, yolo
from lgp_robust.data.dataset import Dataset
from lgp_robust.data.files import files_below, listing
from lgp_robust.data.folder import unlabelled_dataset
from lgp_robust.data.images import is_image
from lgp_robust.data.splits import names_split, spellings
from lgp_robust.errors import InputError


@dataclass(frozen=True)
class _Format:
    """A format of labels. Its source is the file or folder that stands for them.

    Attributes:
        read: From a source, the images' folder and the split, where the user gave those.
        source_of: The source that a file found in a folder belongs to, if it is of this format.
        suffixes: Of the files that are taken for a source when the user names them.
        has_splits: Whether one source describes several splits.
    """

    read: Callable[[Path, Path | None, str | None], Dataset]
    source_of: Callable[[Path], Path | None]
    suffixes: tuple[str, ...] = ()
    has_splits: bool = False


_FORMATS = (
    _Format(coco.read, coco.source_of, (".json",)),
    _Format(dota.read, dota.source_of),
    _Format(yolo.read, yolo.source_of, yolo.SUFFIXES, has_splits=True),
)


@uncollected()
def read_dataset(path: str | Path, *, images: Path | None = None, split: str | None = None) -> Dataset:
    """Read labels and list images. No pixels are decoded: ``Dataset.verify`` does that.

    Args:
        path: A COCO JSON file, a YOLO ``data.yaml``, a DOTA folder, a folder that holds one of those, or
            unlabelled images.
        images: The images' folder, where it is not in a usual place.
        split: The part to read, where ``path`` holds several.
    """
    path, images = Path(path).expanduser(), None if images is None else Path(images).expanduser()
    try:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if images and not images.is_dir():
            raise InputError(f"--images {images}: no such folder")
        return _read_folder(path, images, split) if path.is_dir() else _read_file(path, images, split)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error


def _read_file(path: Path, images: Path | None, split: str | None) -> Dataset:
    for format in _FORMATS:
        if path.suffix.lower() in format.suffixes:
            if split and not format.has_splits and not names_split(path.absolute().parts[-2:], split):
                raise InputError(f"{path} is one split already, and is not named '{split}'; leave out --split")
            return format.read(path, images, split)
    if is_image(path) and not images and not split:
        return unlabelled_dataset(path.parent, [path])
    raise InputError(f"{path}: expected COCO's .json, YOLO's .yaml, a DOTA folder, or unlabelled images alone")


def _read_folder(folder: Path, images: Path | None, split: str | None) -> Dataset:
    folder = folder.resolve() if folder.name in ("", "..") else folder
    files = files_below(folder)
    found = {
        source: format
        for file in files
        for format in _FORMATS
        if (source := format.source_of(file)) and source.is_relative_to(folder)
    }
    if not found:
        return _read_unlabelled(folder, files, images, split)

    chosen = list(found)
    if split:
        named = [source for source in found if names_split(source.relative_to(folder).parts, split)]
        own = names_split([folder.name], split)
        whole = [each for each in found if found[each].has_splits or (own and folder in (each, each.parent))]
        chosen = named or whole
        if not chosen:
            raise InputError(
                f"{folder} has no labels for the split '{split}'. To use unlabelled images, give their "
                f"folder as --data. It has labels in:{listing(found)}"
            )
    # Label files can be named one by one, so beside them the folder itself stands for its label folder.
    chosen = [source for source in chosen if source.is_dir() and source.parent == folder] or chosen
    if len(chosen) > 1:
        raise InputError(f"{folder} holds several sets of labels; give one as --data, or use --split:{listing(chosen)}")
    (source,) = chosen
    dataset = found[source].read(source, images, split)
    if source == folder or (len(found) == 1 and source.parent == folder):
        return dataset
    return replace(dataset, notes=(f"labels read from {source.relative_to(folder).as_posix()}", *dataset.notes))


def _read_unlabelled(folder: Path, files: list[Path], images: Path | None, split: str | None) -> Dataset:
    if images:
        raise InputError(f"{folder} holds no COCO, DOTA or YOLO labels for the images in {images}")
    if split:
        part = next((folder / name for name in spellings(split) if (folder / name).is_dir()), None)
        if part is None:
            raise InputError(f"{folder} has no sub-folder for the split '{split}'")
        folder, files = part, [file for file in files if file.is_relative_to(part)]
    return unlabelled_dataset(folder, files)
