"""The errors that the command line reports as one message, without a traceback."""

import re

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.IGNORECASE)


class LgpRobustError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(LgpRobustError, ValueError):
    """A file, option or model that the user supplied cannot be used."""


class OutputError(InputError):
    """A file could not be written."""


class AttackError(LgpRobustError, RuntimeError):
    """An attack could not do its work, so its result would say nothing about robustness."""


class GateFailedError(AssertionError):
    """A sound run shows a model that is less robust than the gate allows."""


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


def describe(error: BaseException) -> str:
    """The error as the user should read it: someone else's needs its type to make sense. Never empty."""
    if is_out_of_memory(error):
        return "out of memory for this image alone; use --tile 1024 or less, --resize model, or a larger device"
    return str(error) if isinstance(error, LgpRobustError) and str(error) else f"{type(error).__name__}: {error}"
