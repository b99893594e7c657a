"""The names that the parts of a data set go by."""

import re
from collections.abc import Iterable

_VALIDATION = ("val", "valid", "validation")


def spellings(split: str) -> tuple[str, ...]:
    """The name as given, then the others that mean the same part."""
    return (split, *_VALIDATION) if split.lower() in _VALIDATION else (split,)


def names_split(parts: Iterable[str], split: str) -> bool:
    """Whether a path has the split as a word: ``val`` is in ``instances_val2017``, not in ``trainval``."""
    word = "|".join(map(re.escape, spellings(split)))
    return any(re.search(rf"(?<![a-z])({word})(?![a-z])", part, re.IGNORECASE) for part in parts)
