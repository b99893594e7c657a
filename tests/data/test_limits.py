import json
import struct
import zlib

import pytest

from lgp_robust import read_dataset
from lgp_robust.errors import InputError


def test_an_image_is_refused_by_its_header(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 13400, 13400, 8, 2, 0, 0, 0))
    (tmp_path / "vast.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b""))
    with pytest.raises(InputError, match=r"vast.png.*limit of 178,956,970 pixels"):
        read_dataset(tmp_path).verify()


@pytest.mark.parametrize(("name", "size", "limit"), [("a.json", 5 << 30, "4,096"), ("a.yaml", 1 << 30, "256")])
def test_a_file_is_refused_by_its_size(tmp_path, name, size, limit):
    with (tmp_path / name).open("wb") as sparse:
        sparse.truncate(size)
    with pytest.raises(InputError, match=f"{name} has .* the limit is {limit}"):
        read_dataset(tmp_path / name)


def test_too_many_objects_are_refused(tmp_path, toy_data):
    for folder in ("images", "labelTxt"):
        (tmp_path / "dota" / folder).mkdir(parents=True)
    (tmp_path / "dota/labelTxt/P1.txt").write_text("0 0 9 0 9 9 0 9 ship\n" * 100_001)
    labels = json.loads(toy_data.read_text())
    toy_data.write_text(json.dumps(labels | {"annotations": labels["annotations"][:1] * 100_001}))
    for data, name in ((tmp_path / "dota", "P1.txt"), (toy_data, "0.png")):
        with pytest.raises(InputError, match=f"{name} has 100,001 objects"):
            read_dataset(data)
