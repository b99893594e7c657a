"""Imports OpenMMLab without its notices about unrelated models, one of which says "cannot work without CUDA"."""

import importlib
import io
from contextlib import redirect_stdout, suppress

from mmengine.logging import MMLogger

# Made first, so that it keeps the real standard output for later warnings.
_logger = MMLogger.get_current_instance()
_logger.disabled = True
try:
    with redirect_stdout(io.StringIO()):
        importlib.import_module("mmdet.models")
        importlib.import_module("mmdet.datasets")
        with suppress(ImportError):  # mmrotate is optional, and whatever needs it says so
            importlib.import_module("mmrotate.datasets")
finally:
    _logger.disabled = False
