import pytest
from hypothesis import given
from hypothesis import strategies as st

from lgp_robust.data.tiling import windows
from lgp_robust.errors import InputError


def test_the_last_window_moves_back_and_a_short_side_is_not_padded():
    assert windows((600, 2000)) == [(0, 0, 1024, 600), (824, 0, 1848, 600), (976, 0, 2000, 600)]
    assert len(windows((1024, 1848))) == 2


def test_windows_start_where_mmrotates_do():
    split = pytest.importorskip("mmrotate.utils.patch.split")

    @given(st.integers(1, 6000), st.integers(1, 6000), st.sampled_from([(1024, 200), (1024, 500), (600, 1)]))
    def check(height, width, tiling):
        tile, overlap = tiling
        theirs = split.slide_window(width, height, [tile], [tile - overlap])
        assert [[w.left, w.top] for w in windows((height, width), tile, overlap)] == theirs[:, :2].tolist()

    check()


@pytest.mark.parametrize("overlap", [-1, 100])
def test_an_overlap_that_leaves_gaps_or_never_advances_is_refused(overlap):
    with pytest.raises(InputError, match="overlap"):
        windows((500, 500), 100, overlap)
