"""The model zoos that ship inside mmdet and mmrotate: from a name to a config and its published weights."""

import difflib
import importlib.util
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse

import mmengine
import torch

from lgp_robust.errors import InputError


@dataclass(frozen=True)
class Entry:
    """A config file, and the address of its published weights if it has any."""

    config: Path
    url: str | None = None


def find(name: str) -> Entry:
    """A config file by its path, or a zoo model by its name or its config's file name."""
    if Path(name).is_file():
        return Entry(Path(name))
    zoo, stem = _zoo(), name.removesuffix(".py")
    if stem not in zoo:
        close = difflib.get_close_matches(Path(stem).name, zoo)
        hint = f"; the closest are {', '.join(close)}" if close else ""
        raise InputError(f"{name} is neither a config file nor a name in mmdet's or mmrotate's zoo{hint}")
    return zoo[stem]


def download(entry: Entry) -> Path:
    """The entry's weights, in the cache that OpenMMLab's own tools use."""
    if entry.url is None:
        raise InputError(f"{entry.config} is only a config, and has no published weights: give --checkpoint")
    path = Path(torch.hub.get_dir()) / "checkpoints" / PurePosixPath(urlparse(entry.url).path).name
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(entry.url, str(path))
        except OSError as error:
            raise InputError(
                f"could not download {entry.url} ({error}); fetch it another way and give it as --checkpoint"
            ) from error
    return path


@cache
def _zoo() -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for package in ("mmrotate", "mmdet"):
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            continue
        root = Path(spec.origin).parent / ".mim"
        configs = sorted(path for path in root.glob("configs/**/*.py") if "_base_" not in path.parts)
        entries |= {path.stem: Entry(path) for path in configs}
        for metafile in sorted(root.glob("configs/*/metafile.yml")):
            listing = mmengine.load(metafile)
            models = listing.get("Models", []) if isinstance(listing, dict) else listing
            # Backwards, so that a config listed twice gets its first weights, as in mmengine's hub.
            for model in reversed(models):
                entry = Entry(root / model.get("Config", ""), model.get("Weights"))
                if entry.config.is_file():
                    entries[model["Name"]] = entries[entry.config.stem] = entry
    return entries
