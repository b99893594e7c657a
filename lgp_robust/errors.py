"""The errors that the command line reports as one message, without a traceback."""


class LgpRobustError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(LgpRobustError, ValueError):
    """A file, option or model that the user supplied cannot be used."""


class AttackError(LgpRobustError, RuntimeError):
    """An attack could not do its work, so its result would say nothing about robustness."""


def describe(error: BaseException) -> str:
    """The error as the user should read it: someone else's needs its type to make sense. Never empty."""
    return str(error) if isinstance(error, LgpRobustError) and str(error) else f"{type(error).__name__}: {error}"
