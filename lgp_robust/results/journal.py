"""A file per finished image, from which an interrupted run goes on."""

from collections.abc import Iterable
from pathlib import Path

import torch

from lgp_robust.data.dataset import name_hash
from lgp_robust.results.scored import Scored
from lgp_robust.victims.checkpoint import write_checkpoint


class Journal:
    """Several processes may share the folder, as no two files depend on each other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, name: str, image: Scored) -> None:
        write_checkpoint(self._path(name), image.plain())

    def read(self, names: Iterable[str]) -> dict[str, Scored]:
        """Those of the images that are finished."""
        paths = {name: path for name in names if (path := self._path(name)).is_file()}
        return {name: Scored.from_plain(torch.load(path, weights_only=True)) for name, path in paths.items()}

    def _path(self, name: str) -> Path:
        return self.folder / f"{name_hash(name)[:32]}.pt"
