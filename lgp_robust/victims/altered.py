"""Running a user's module with other settings, without changing it."""

import copy
from typing import Any

from torch import nn


def altered(module: nn.Module, **attributes: Any) -> Any:
    """A stand-in that shares the module's weights and submodules, and has these attributes instead.

    Whatever it caches on itself goes with it. Make one per call: its mode and settings are a snapshot.
    """
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    for name, value in attributes.items():
        setattr(twin, name, value)
    return twin
