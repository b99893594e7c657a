import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from lgp_robust.data import read_image
from lgp_robust.data.images import image_size
from lgp_robust.errors import InputError
from tests.data.files import write_image


def palette_image():
    image = Image.new("P", (6, 4), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    image.info["transparency"] = bytes([255, 128])
    return image


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (6, 4), 77), [77, 77, 77]),
        ("grey_alpha.png", Image.new("LA", (6, 4), (77, 9)), [77, 77, 77]),
        ("one_bit.png", Image.new("1", (6, 4), 1), [255, 255, 255]),
        ("alpha.png", Image.new("RGBA", (6, 4), (200, 100, 50, 0)), [200, 100, 50]),
        ("palette.png", palette_image(), [200, 100, 50]),
        ("cmyk.JPG", Image.new("CMYK", (6, 4), (255, 0, 255, 0)), [0, 255, 0]),
        ("deep.png", Image.new("I;16", (6, 4), 0x80FF), [128, 128, 128]),
        ("deep.pgm", Image.new("I;16", (6, 4), 0x80FF), [128, 128, 128]),
        ("deep.tif", Image.new("I;16B", (6, 4), 0x80FF), [128, 128, 128]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_becomes_8_bit_rgb(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    pixels = read_image(tmp_path / name)
    assert pixels.shape == (3, 4, 6)
    assert pixels.flatten(1).unique(dim=1).flatten().tolist() == colour


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_turns_the_pixels_and_the_size(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    write_image(turned := tmp_path / f"turned{suffix}", exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(turned.read_bytes())))).transpose(2, 0, 1)
    assert np.array_equal(read_image(turned), expected)
    assert image_size(turned) == expected.shape[1:]


def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path):
    orientation, unit_as_text = struct.pack("<HHII", 0x0112, 3, 1, 6), struct.pack("<HHI4s", 0x0128, 2, 3, b"in")
    write_image(tmp_path / "plain.jpg")
    write_image(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + unit_as_text + bytes(4))
    assert np.array_equal(read_image(tmp_path / "a.jpg"), np.rot90(read_image(tmp_path / "plain.jpg"), -1, (1, 2)))


def test_floating_point_pixels_are_refused(tmp_path):
    Image.new("F", (6, 4), 0.5).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match=r"a\.tif: .*no fixed range"):
        read_image(tmp_path / "a.tif")
