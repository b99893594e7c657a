"""Image files as upright 8-bit RGB, as OpenCV gives them to the frameworks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from lgp_robust.data.limits import MOST_PIXELS
from lgp_robust.errors import InputError

# Some need a Pillow plugin. Without it they are reported, which is better than being passed over.
_SUFFIX = re.compile(r"\.(avif|bmp|dng|gif|hei[cf]|jfif|jp2|jpe?g|jpe|mpo|p[gp]m|png|tiff?|webp)", re.IGNORECASE)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = (5, 6, 7, 8)
# Taken now, because importing Ultralytics swaps in one that runs pip when it meets a damaged file.
_open_image = Image.open


def is_image(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix))


def read_image(path: Path) -> Tensor:
    """RGB ``[3, H, W]`` uint8, turned as its EXIF tag says. Alpha is dropped; 16 bits keep their top 8."""
    with _opened(path) as image:
        image.load()
        # Pillow opens a 16-bit PGM as 32-bit.
        deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        # Not exif_transpose, which writes all tags anew, and fails on a mistyped one.
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        image = image if turn is None else image.transpose(turn)
        if image.mode in ("I", "F") and not deep:
            raise ValueError("its 32-bit or signed pixels have no fixed range; save it with 8 or 16 bits")
        if deep:
            # Pillow's own conversion clips at 255, which leaves a white image.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image.info.pop("transparency", None)
        pixels = np.array(image.convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous()


def image_size(path: Path) -> tuple[int, int]:
    """The height and width that ``read_image`` gives, from the header alone."""
    with _opened(path) as image:
        width, height = image.size
        # The base class's method, because PNG's own decodes the pixels. TIFF's size is upright already.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (width, height) if turned and image.format != "TIFF" else (height, width)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with path.open("rb") as file, _open_image(file) as image:
            yield image
    except FileNotFoundError as error:
        raise InputError(f"{path}: the image is missing") from error
    except (UnidentifiedImageError, ImportError) as error:
        raise InputError(f"{path}: not an image that Pillow can read") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the image is over the limit of {MOST_PIXELS:,} pixels; cut it into tiles") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{path}: {error}") from error
