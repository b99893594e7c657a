"""The file that each image is exported as."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

from lgp_robust.data.dataset import name_hash

# What Windows forbids or strips, and device names; ".." is covered by the trailing dots.
_UNSAFE = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE)


def output_names(names: Iterable[str]) -> dict[str, PurePosixPath]:
    """A relative ``.png`` path for each sample name, whatever their order.

    It is ``STEM.png`` with the sub-folders kept. Where two would be one file, even on a disk that ignores
    case, the old suffix stays; where that is not enough, a hash of the name is added.
    """
    attempts = dict.fromkeys(names, 0)
    while True:
        paths = {name: _output_name(name, attempt) for name, attempt in attempts.items()}
        claims = Counter(map(_on_disk, paths.values()))
        claims.update({_on_disk(folder) for path in paths.values() for folder in path.parents})
        clashing = [name for name, path in paths.items() if claims[_on_disk(path)] > 1]
        if not clashing:
            return paths
        for name in clashing:
            attempts[name] += 1


def _output_name(name: str, attempt: int) -> PurePosixPath:
    parts = [_UNSAFE.sub("_", part) for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    path = PurePosixPath(*parts or ["_"])
    if attempt < 2:
        return path.with_name(f"{path.name if attempt else path.stem}.png")
    return path.with_name(f"{path.name}-{name_hash(name)[: 4 * attempt]}.png")


def _on_disk(path: PurePosixPath) -> str:
    return unicodedata.normalize("NFD", str(path)).casefold()
