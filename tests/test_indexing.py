"""Indexing and indexed writes, against NumPy."""

import itertools

import numpy as np
import pytest
import torch
from numpy import s_
from numpy.testing import assert_array_equal

import lazyt.tensor as T
from lazyt import function

t, x, i, indices = T.dtensor3("t"), T.dvector("x"), T.lscalar("i"), T.lvector("indices")
data, pair, column = np.arange(60.0).reshape(3, 4, 5), [1, -1], np.array([[1], [0], [2]])
KEYS = {
    "integers": [1, s_[-1, 2], s_[0, -4, 4], s_[..., np.int8(1)], ()],
    "slices": [s_[1:], s_[::-1, 1:3, ::2], s_[-9:9, 3:1], s_[:, 9:0:-3], s_[1, ..., -2::-2]],
    "new axes": [None, s_[None, :], s_[:, None, 1, ..., None], s_[None, pair]],
    "arrays": [pair, s_[:, pair], s_[pair, pair], s_[column, pair], s_[..., column], []],
    "mixed": [s_[pair, :, pair], s_[1, :, pair], s_[:, 1, pair], s_[::-1, pair, None, pair], s_[:, pair, ..., pair]],
}


@pytest.mark.parametrize("kind", KEYS)
def test_reading(device, kind):
    for key, got in zip(KEYS[kind], function([t], [t[key] for key in KEYS[kind]])(data)):
        assert_array_equal(got, data[key], strict=True, err_msg=str(key))


@pytest.mark.parametrize("kind", KEYS)
def test_writing(device, kind):
    outputs, wanted = [], []
    for key, write in zip(KEYS[kind], itertools.cycle([T.set_subtensor, T.inc_subtensor])):
        want = data.copy()
        new = -100.0 * np.arange(1, want[key].size + 1).reshape(want[key].shape)
        want[key] = new if write is T.set_subtensor else want[key] + new
        outputs.append(write(t[key], new))
        wanted.append(want)
    for key, got, want in zip(KEYS[kind], function([t], outputs)(data), wanted):
        assert_array_equal(got, want, strict=True, err_msg=str(key))
    assert_array_equal(data.ravel(), np.arange(60))


def test_symbolic_slices(device):
    start, stop, step = T.lscalars(3)
    f, line = function([x, start, stop, step], x[start:stop:step]), np.arange(5.0)
    for bounds in itertools.product([-7, -2, 0, 3, 7], [-7, -1, 2, 7], [-2, -1, 1, 3]):
        assert_array_equal(f(line, *bounds), line[slice(*bounds)], err_msg=str(bounds))


def test_indices_and_bounds_computed_on_the_device(device):
    results = function([x], [x[x.argmax()], x[: x.argmax()], x[T.cast(x, "int8") - 1], x[x.shape[0] // 2 :]])([2, 1, 3])
    assert [result.tolist() for result in results] == [3, [2, 1], [1, 2, 3], [1, 3]]


def test_one_element_from_each_row_and_take(device):
    m = t[0]
    outputs = [m[T.arange(indices.shape[0]), indices], T.take(t, indices), t.take(indices, axis=-1)]
    chosen = [4, 0, -1]
    wanted = [[4, 5, 14], [4, 0, 59], data[..., chosen]]
    for got, want in zip(function([t, indices], outputs)(data, chosen), wanted):
        assert_array_equal(got, want)


def test_narrow_indices_into_a_long_axis(device):
    signed, unsigned = T.bvector(), T.vector(dtype="uint8")
    results = function([x, signed, unsigned], [x[signed], x[unsigned]])(range(300), [-1, 127], [255, 0])
    assert_array_equal(results, [[299, 127], [255, 0]])


def test_repeated_indices(device):
    new = T.dvector()
    f = function([x, indices, new], [T.set_subtensor(x[indices], new), T.inc_subtensor(x[indices], new)])
    assert_array_equal(f([1, 1, 1], [0, 2, -3, 0], [1, 2, 3, 4]), [[4, 1, 2], [9, 1, 3]])
    assert_array_equal(
        f([0, 0, 0], np.arange(20_000) % 2, range(20_000)), [[19998, 19999, 0], [9999 * 10**4, 10**8, 0]]
    )


def test_written_values_broadcast_and_the_original_is_kept(device):
    once = T.set_subtensor(x[1:], 0)
    outputs = [once, T.inc_subtensor(once[i], x.sum()), T.inc_subtensor(x[::2], 7, set_instead_of_inc=True), x]
    assert_array_equal(function([x, i], outputs)([1, 2, 3], -1), [[1, 0, 0], [1, 0, 6], [7, 2, 7], [1, 2, 3]])


@pytest.mark.parametrize(
    "build", [lambda part: part, lambda part: T.set_subtensor(part, 1), lambda part: T.grad(part.sum(), x)]
)
def test_out_of_range(device, build):
    one, many = function([x, i], build(x[i])), function([x, indices], build(x[indices]))
    for bad in (3, -4, 2**32, -(2**63)):
        for f, index in [(one, bad), (many, [0, bad])]:
            with pytest.raises(IndexError, match=f"index {bad} .*axis 0 of 'x'.*size 3"):
                f([1, 2, 3], index)
    with pytest.raises(IndexError):
        many([], [0, 0])
    assert_array_equal(many([1, 2, 3], [-3, 2]), many([1, 2, 3], [0, -1]))


def test_each_axis_has_its_own_range(device):
    with pytest.raises(IndexError, match="axis 2 of 't'"):
        function([t, indices], t[0, 0, indices])(data, [5])


def test_a_huge_unsigned_index_does_not_wrap(device):
    unsigned = T.vector(dtype="uint64")
    with pytest.raises(IndexError):
        function([x, unsigned], x[unsigned])([1, 2], np.uint64([2**64 - 1]))


def test_an_empty_strided_write_reads_nothing(device):
    base, stop, update = T.fvector(), T.lscalar(), T.fvector()
    f = function([base, stop, update], T.set_subtensor(base[:stop:2], update) * 2)
    assert f([1, 2], 0, torch.empty(0)).tolist() == [2, 4]  # whose address is null


def test_unpacking_a_vector_needs_its_length_and_says_how_to_give_it(cpu):
    with pytest.raises(TypeError, match=r"a, b = x\.reshape\(2\)"):
        a, b = x
    a, b = x.reshape(2)
    difference = function([x], a - b)
    assert difference([5, 3]) == 2
    with pytest.raises(ValueError, match="reshape"):
        difference([5, 3, 1])


def test_a_running_sum_of_nothing_reads_nothing(device):
    x = T.fmatrix()
    assert function([x], x.cumsum())(torch.empty(0, 0)).shape == (0,)  # whose address is null
