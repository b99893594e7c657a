from pathlib import PureWindowsPath

from hypothesis import example, given
from hypothesis import strategies as st

from lgp_robust.data import output_names


def test_the_old_suffix_stays_only_where_stems_collide():
    expected = {
        "a.jpg": "a.jpg.png",
        "A.png": "A.png.png",
        "b.v2.jpg": "b.v2.png",
        "day/a.jpg": "day/a.png",
        "../c.jpg": "._/c.png",
        "/srv/c.jpg": "srv/c.png",
    }
    assert {name: str(path) for name, path in output_names(expected).items()} == expected


PIECES = st.sampled_from(["a", "A", ".jpg", ".png", "/", "\\", "..", ".", "_", "C:", " "])


@given(st.lists(st.lists(PIECES, max_size=5).map("".join), max_size=12, unique=True))
@example(["a.jpg", "a.JPG", "a.png", "a.jpg.png"])
@example(["a.jpg", "a.png/b.jpg"])
@example(["../a.jpg", "._/a.jpg", "C:\\a.jpg", "..\\..\\a.jpg"])
def test_no_output_meets_another_or_leaves_the_folder(names):
    paths = output_names(names)
    assert paths == output_names(names[::-1])
    # Windows paths compare without case, and know both separators and drives.
    files = {PureWindowsPath(path) for path in paths.values()}
    assert len(files) == len(names)
    for file in files:
        assert (file.anchor, file.suffix) == ("", ".png")
        assert ".." not in file.parts
        assert not files.intersection(file.parents)
