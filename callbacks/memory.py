"""The callback that keeps a long run's memory flat."""

import ctypes
import platform
from typing import Any

from lightning.pytorch import Callback


class ReleaseMemory(Callback):
    """Hands freed blocks back after each test batch.

    glibc keeps them for reuse, but each image size needs other blocks, so they pile up with the number of images.
    """

    def __init__(self) -> None:
        self._library = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

    def on_test_batch_end(self, *_: Any) -> None:
        if self._library is not None:
            self._library.malloc_trim(0)
