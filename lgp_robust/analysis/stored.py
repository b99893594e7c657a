"""Reading ``results.json``, of this release or an earlier one."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from lgp_robust.errors import InputError

SCHEMA_VERSION = 1
RESULTS, GALLERY = "results.json", "gallery.json"
_REQUIRED = {"complete", "clean", "adversarial", "quality", "cost", "ap_rule", "classes", "settings", "per_image"}
# What files that lack these keys meant by leaving them out.
_FIGURES: dict[str, Any] = {"fates": None, "control": None, "members": {}, "warnings": {}, "attack_version": 1}
_SETTINGS = {
    "region": None,
    "unrounded": False,
    "only_classes": None,
    "only_objects": None,
    "saved": None,
    "jpeg": None,
}
_ATTACK_OPTIONS = {
    "lgp": {"originals": "assigned", "limiter": "adaptive", "box_terms": "mean"},
    "lgp-fast": {"decay": 0, "tolerance": 0},
}


class Serialisable(Protocol):
    def to_json(self) -> str: ...


Source = str | os.PathLike[str] | Serialisable


@dataclass(frozen=True)
class Run:
    """The content of a results file, as docs/results.md describes it.

    Attributes:
        name: What to call it in messages.
        gallery: Pictures by image name, where they were at hand.
    """

    name: str
    content: dict[str, Any]
    gallery: dict[str, Any]

    @classmethod
    def read(cls, source: Source, name: str = "this run") -> Self:
        """From a file, a run's folder, or the object that ``evaluate`` returns."""
        if not isinstance(source, str | os.PathLike):
            return cls(name, _upgraded(json.loads(source.to_json()), name), getattr(source, "gallery", {}))
        path = Path(source).expanduser()
        if path.is_dir() and not (path := path / RESULTS).exists():
            raise InputError(f"{source} holds no {RESULTS}: the run is unfinished, or its results are in a sub-folder")
        content = _upgraded(_json_in(path), str(path))
        pictures = _json_in(path.with_name(GALLERY)) if path.with_name(GALLERY).is_file() else {}
        own = pictures.get("identity") == content.get("identity")
        return cls(str(source), content, pictures.get("images", {}) if own else {})

    def __getitem__(self, key: str) -> Any:
        return self.content[key]

    @property
    def attack(self) -> str:
        return str(self["settings"].get("attack", {}).get("name", "none"))

    @property
    def budget(self) -> str | None:
        budget: str | None = self["settings"].get("budget")
        return budget

    @property
    def model(self) -> str:
        settings = self["settings"]
        name = settings.get("model", {}).get("name", "the detector")
        prefix, _, rest = name.partition(":")
        name = f"{prefix}:{Path(rest).name}" if Path(rest).is_absolute() else name
        return f"{name} ({Path(settings['checkpoint']).name})" if settings.get("checkpoint") else name


def _json_in(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON, or is cut short: {error}") from error


def _upgraded(content: Any, name: str) -> dict[str, Any]:
    if not isinstance(content, dict) or "schema_version" not in content:
        raise InputError(f"{name} is not the results file of a run")
    if content["schema_version"] != SCHEMA_VERSION:
        raise InputError(
            f"{name} has schema version {content['schema_version']!r}, not {SCHEMA_VERSION}; upgrade lgp-robust"
        )
    if missing := sorted(_REQUIRED - content.keys()):
        raise InputError(f"{name} lacks {', '.join(missing)}")
    settings = _SETTINGS | content["settings"]
    if "attack" in settings:
        settings["attack"] = _ATTACK_OPTIONS.get(settings["attack"]["name"], {}) | settings["attack"]
    return _FIGURES | content | {"settings": settings}
