"""Every supported architecture, shrunken and untrained, for the contract suite and the architecture benchmark.

Each module here has ``MODELS``, which maps a name to ``build(folder, classes, resize) -> Case``.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lgp_robust.structures import Detections
from lgp_robust.victims import Victim


@dataclass(frozen=True)
class Case:
    victim: Victim
    # The framework's own inference on an image file, sharing the victim's weights but none of our code.
    reference: Callable[[Path], Detections]


def models():
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {name: build for module in modules for name, build in getattr(module, "MODELS", {}).items()}
