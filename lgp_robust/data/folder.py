"""Images without labels."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from lgp_robust.boxes import HORIZONTAL
from lgp_robust.data.dataset import Dataset, Record
from lgp_robust.data.files import counted
from lgp_robust.data.images import is_image
from lgp_robust.errors import InputError

_PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
_LABEL_SUFFIXES = (".csv", ".json", ".jsonl", ".txt", ".xml")


def unlabelled_dataset(folder: Path, files: Sequence[Path]) -> Dataset:
    """The images among the ``files`` below a folder."""
    records = [Record.measured(file.relative_to(folder).as_posix(), file) for file in files if is_image(file)]
    if not records:
        raise InputError(f"{folder} holds no images, and no COCO, DOTA or YOLO labels")
    unread = [file.name for file in files if file.suffix.lower() in _LABEL_SUFFIXES]
    notes = counted(
        len(unread),
        f"files such as {min(unread, default='')} that may be labels, but are not COCO, DOTA or YOLO with "
        "a data.yaml, and were not read",
    )
    records.sort(key=lambda record: record.name)
    return Dataset("folder", (), HORIZONTAL, tuple(records), tuple(notes))


def demo_dataset() -> Dataset:
    """A few unlabelled photographs from the installed scikit-image."""
    # Its own loaders would download a file that the package lacks.
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise InputError("the demonstration's photographs come with scikit-image; install it, or give --data")
    folder = Path(package.origin).parent / "data"
    return unlabelled_dataset(folder, [folder / name for name in _PHOTOGRAPHS])
