"""The user's own code: a function or class that returns a Victim, or a supported framework's model."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from lgp_robust.errors import InputError
from lgp_robust.victims import loading
from lgp_robust.victims.base import Victim
from lgp_robust.victims.loading import Source


def load(name: str, source: Source, /, **options: Any) -> Victim:
    """Call the factory ``module.factory`` or ``path/to/file.py:factory``.

    It gets the options, and those fields of ``source`` that it has a parameter for.
    """
    factory = find(name)
    signature = inspect.signature(factory)
    asked = {
        field.name: getattr(source, field.name)
        for field in fields(source)
        if field.name in signature.parameters and getattr(source, field.name) is not None
    }
    if source.checkpoint is not None and "checkpoint" not in asked:
        raise InputError(f"a checkpoint was given, but {name}{signature} has no 'checkpoint' parameter")
    if source.checkpoint is not None and not source.checkpoint.exists():
        raise InputError(f"checkpoint {source.checkpoint} does not exist")
    try:
        signature.bind(**asked, **options)
    except TypeError as error:
        raise InputError(f"cannot call {name}{signature}: {error}") from error

    model = factory(**asked, **options)
    if isinstance(model, Victim) and "classes" in asked:
        source = replace(source, classes=None)
    return loading.wrap(model, replace(source, checkpoint=None))


def find(name: str) -> Callable[..., object]:
    place, _, attribute = name.rpartition(":" if ":" in name else ".")
    is_file, is_module = place.endswith(".py"), all(part.isidentifier() for part in place.split("."))
    if name.endswith(".py") or not (is_file or is_module):
        raise InputError(f"python:{name} is not python:MODULE.FACTORY or python:FILE.py:FACTORY")
    module = _import_file(Path(place)) if is_file else _import_module(place)
    factory: object = getattr(module, attribute, None)
    if not callable(factory):
        raise InputError(f"{place} has no function or class {attribute!r}")
    return factory


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"{name} needs {error.name}, which is not installed") from error
        raise InputError(f"there is no module {name!r}, installed or in {Path.cwd()}") from error


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    path = path.resolve()
    _search(path.parent)
    # Its own name lets worker processes import it again; a name that is taken must keep its meaning.
    taken = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if taken and taken.origin and Path(taken.origin).resolve() == path:
        return _import_module(path.stem)
    spec = importlib.util.spec_from_file_location(f"_lgp_robust_{path.stem.replace('.', '_')}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search(folder: Path) -> None:
    """Put a folder on the import path, as a script's is. It stays, for imports inside functions."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
