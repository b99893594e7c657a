"""The output folder."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from lgp_robust.errors import InputError

RESULTS, CONFIG, IMAGES = "results.json", "config.yaml", "images"
# Marks an image folder as a run's own, so that nobody's data set is taken for one.
_MARKER = ".lgp-robust"


def prepare(out: Path, config: dict[str, Any], inputs: Iterable[Path], save_images: bool) -> None:
    """Write the config that repeats the run. An earlier run's files move to ``previous-N/``, so none is lost."""
    images = out / IMAGES
    exported = (images / _MARKER).exists()
    if (save_images or exported) and any(path.resolve().is_relative_to(images.resolve()) for path in inputs):
        raise InputError(f"the input images lie in {images}, which is the run's to write; choose another --out")
    if save_images and not exported and images.is_dir() and any(images.iterdir()):
        raise InputError(f"{images} holds other files, which could be overwritten; choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
        if earlier := [path for path in (out / RESULTS, out / CONFIG) if path.exists()] + [images] * exported:
            aside = next(path for n in itertools.count(1) if not (path := out / f"previous-{n}").exists())
            aside.mkdir()
            for path in earlier:
                path.rename(aside / path.name)
        (out / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8")
        if save_images:
            images.mkdir(exist_ok=True)
            (images / _MARKER).touch()
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
