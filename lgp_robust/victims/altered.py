"""Running a user's module with other settings, without changing it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

Forwards = dict[nn.Module, Callable[..., Any]]


def altered(module: nn.Module, **attributes: Any) -> Any:
    """A stand-in that shares the module's weights and submodules, and has these attributes instead.

    Whatever it caches on itself goes with it. Make one per call: its mode and settings are a snapshot.
    """
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    for name, value in attributes.items():
        setattr(twin, name, value)
    return twin


@contextmanager
def replaced(forwards: Forwards) -> Iterator[None]:
    """Within it, these modules run these functions."""
    own = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in own.items():
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original
