"""Loops whose length only the running call finds."""

import numpy as np
from numpy.testing import assert_array_equal

import lazyt
import lazyt.tensor as T


def test_a_join_whose_last_piece_has_a_known_length(device):
    """The distance from its seam to its end is known before the call, though its length is not."""
    x, y, is_first = T.lvector("x"), T.lvector("y"), T.scalar("is_first", dtype="bool")
    f = lazyt.function([x, y, is_first], lazyt.ifelse(is_first, T.bincount(x) > 2, y > 0))
    for data in (np.arange(0), np.arange(50) % 23):
        assert_array_equal(f(data, data, True), np.bincount(data) > 2, strict=True)
        assert_array_equal(f(data, data, False), data > 0, strict=True)
