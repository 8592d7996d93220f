"""Lazy arrays against NumPy: values, dtypes, mutation, and the sharing of compiled code."""

import copy
import gc
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import torch

import lazyt
import lazyt.tensor as T
from lazyt.lazy import accepts_lazy, record, tape

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(5, 6))
CUBE = np.arange(120.0).reshape(4, 5, 6)


def assert_same(got, expected):
    assert isinstance(got, lazyt.LazyArray)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5 if got.dtype == "float32" else 1e-12, atol=1e-14)


@pytest.fixture
def compilations(monkeypatch, cpu):
    made, function = [], tape.function
    monkeypatch.setattr(tape, "function", lambda *args, **kwargs: made.append(1) or function(*args, **kwargs))
    tape._program.cache_clear()
    return made


def test_a_script_runs_on_each_back_end(device):
    def script(x, gain):
        y = np.tanh(x * gain + 0.5) - x.mean(axis=1, keepdims=True)
        y[1:4, ::2] *= 3
        y.T[0] = -1
        y[y > 1] = 1
        return (y @ y.T).sum(0)

    x, gain = MATRIX.astype("float32"), np.arange(6, dtype="float32")
    assert_same(script(lazyt.asarray(x), gain), script(x, gain))


def test_sources_are_copied_and_results_are_protected(device):
    array, tensor = np.arange(3.0), torch.arange(3.0)

    class Exporter:
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    wrapped = [lazyt.asarray(source) for source in (array, tensor, Exporter())]
    total = sum(wrapped) + array
    array[:], tensor[:] = 9, 9
    assert_same(total, 4 * np.arange(3.0))
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(total)[0] = 1
    np.array(total)[:] = 0
    torch.from_dlpack(total)[:] = 0
    assert total.tolist() == [0, 4, 8]


def test_what_computes(compilations):
    x = lazyt.asarray([1.0, 2.0, 3.0])
    double, total = x * 2, (x * 2).sum()
    assert (double.shape, len(double), np.shape(total), np.size(double), compilations) == ((3,), 3, (), 3, [])
    assert lazyt.eval(double, {"total": total})[1]["total"] is total
    assert (float(total), int(total), total.item(), bool(total), f"{total:.1f}") == (12, 12, 12, True, "12.0")
    assert (str(double), repr(double)) == ("[2. 4. 6.]", "LazyArray([2., 4., 6.], dtype=float64)")
    assert len(compilations) == 1
    with pytest.raises(ValueError, match="ambiguous"):
        bool(double)
    for clone in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)):
        clone += 1
        assert (clone.tolist(), x.tolist()) == ([2, 3, 4], [1, 2, 3])


def test_ufuncs_have_numpys_dtypes(cpu):
    arrays = [np.ones(2, dtype) for dtype in ("bool", "int8", "uint16", "int64", "float32", "float64")]
    ufuncs = [np.add, np.divide, np.floor_divide, np.power, np.less, np.maximum, np.arctan2, np.logical_and]
    for ufunc, a, b in itertools.product(ufuncs, arrays, [*arrays, True, 2, 7, 2.0, 1.5, np.float64(2)]):
        expected = ufunc(a, b).dtype
        assert ufunc(lazyt.asarray(a), b).dtype == expected, (ufunc, a, b)
    for function, a in itertools.product([np.sum, np.mean, np.std, np.cumsum, np.max, np.argmax, np.square], arrays):
        assert function(lazyt.asarray(a)).dtype == function(a).dtype, (function, a)


EXPRESSIONS = {
    "broadcast": lambda x: x[:, :1] * x[0] + [1, 2, 3, 4, 5, 6],
    "weak floats": lambda x: 0.1 + x.astype("float32") ** 2 / 3,
    "integers are not weak": lambda x: x.astype("float32") * ((x > 0) * 0.5),
    "large integers": lambda x: (x.astype("int8") < 300) & (np.abs(x).astype("uint8") / 300 >= 0) & (x < 10**30),
    "where and clip": lambda x: np.where(x > 0, 1, x.clip(-1, 0.5)) + np.clip(x, a_min=None, a_max=0),
    "positional options": lambda x: np.var(x, 0, None, None, 1, True) + np.sum(x, np.int64(0), float),
    "round": lambda x: np.round(x, 1) + (x * 100).round(-1) + np.round(x),
    "joins": lambda x: np.concatenate([np.stack([x, MATRIX], axis=1).reshape(5, -1), x], axis=1),
    "products": lambda x: np.einsum("ij,kj->ik", x, x, optimize=True) + np.dot(x, MATRIX.T) + MATRIX @ x.T,
    "linear algebra": lambda x: np.linalg.solve(x @ x.T, x[:, 0]) + np.linalg.eigh(x @ x.T)[0],
    "stacked rows": lambda x: np.stack(x, 1),
    "numbers in products": lambda x: np.outer(x.astype("float32"), 0.1) + np.dot(x[0, 0].astype("float32"), 0.1),
    "integer fmod": lambda x: np.fmod((x * 2**60).astype(int) + 1, [7, -7, 3, -3, 1, 1000]),
    "split": lambda x: np.split(x, 3, axis=1)[1] + np.split(x, [1, 3], -1)[1],
    "bools as indices": lambda x: np.take(x, x[0] > 0, axis=1),
    "ufunc methods": lambda x: np.add.accumulate(x) - np.maximum.reduce(x),
    "order": lambda x: np.take(np.sort(x, axis=None), x.argmax(1)),
    "scipy": lambda x: scipy.special.erf(x) * scipy.special.expit(x),
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_expression(expression, cpu):
    assert_same(expression(lazyt.asarray(MATRIX)), expression(MATRIX))


KEYS = [
    np.s_[3, -1, 2],
    np.s_[..., None, 4:0:-2],
    np.s_[-30:3, 3:4, 5:3],
    np.s_[[0, 3], 1:4, np.array([[1], [5]])],
    np.s_[1:, CUBE[0] % 4 == 0],
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_reading_and_writing_by_key(key, cpu):
    x, expected = lazyt.asarray(CUBE), CUBE.copy()
    assert_same(x[key], CUBE[key])
    for array in (x, expected):
        array[key] = -CUBE[key]
        array[key] += 0.5
    assert_same(x, expected)


def test_mutation_follows_numpy(cpu):
    def script(x):
        alias, before, row, corner, element = x, x * 1, x[1], x.T[::-1][1:3, 2:], x[0, 0]
        flat, copied, picked = x.reshape(-1), x.T.reshape(-1), x[[0, 1]]
        x += 1
        row[2:] = 7
        corner *= 2
        flat[3] = -5
        np.split(x, 2, axis=1)[1][3] = 11
        copied[0], picked[0] = 100, 100
        total = previous = x.sum()
        total += 1
        np.multiply(x[4], x[3], out=x[2])
        x[1:] = x[:-1]
        return alias, before, row, corner, element, flat, copied, picked, total, previous

    for got, expected in zip(lazyt.eval(script(lazyt.asarray(MATRIX))), script(MATRIX.copy()), strict=True):
        assert_same(got, expected)


def test_in_place_operations_keep_the_dtype(cpu):
    x, scalar, host = lazyt.asarray(np.ones(3, "float32")), lazyt.asarray(1.0), np.ones(3)
    alias = scalar
    x += np.arange(3.0)
    scalar += 1
    host += x
    assert_same(x, np.arange(1, 4, dtype="float32"))
    assert (float(alias), type(host), host.tolist()) == (2, np.ndarray, [2, 3, 4])


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("x + x.T", ValueError, "<string>:1.*has size 5, but .* has size 6"),
        ("x @ x", ValueError, "shapes do not match"),
        ("x.reshape(7, -1)", ValueError, "cannot reshape"),
        ("x[:0].max()", ValueError, "empty"),
        ("np.split(x, 2)", ValueError, "size 5 into 2 equal pieces"),
        ("x[5]", IndexError, "index 5 is out of range for axis 0"),
        ("x[:, [0, -7]]", IndexError, "index -7 is out of range for axis 1"),
        ("x[[0, 1], [0, 1, 2]]", IndexError, "broadcast"),
        ("x[x[0] > 0]", IndexError, "mask of shape"),
        ("x[0.5]", IndexError, "integers or bools"),
        ("x[0] = x[:, 0]", ValueError, r"shape \(5,\) to a part of shape \(6,\)"),
        ("x[:1] += x", ValueError, "cannot write"),
        ("np.broadcast_to(x, (2, 5, 6))[0] = 1", ValueError, "read-only"),
        ("y = x.astype(int); y += 0.5", TypeError, "float64, and cannot go in an array of int64"),
        ("x.astype('int8') + 300", OverflowError, "300"),
        ("x.astype(int) ** -1", ValueError, "negative integer powers"),
        ("np.fft.fft(x)", TypeError, "no numpy.fft.fft"),
        ("np.emath.sqrt(x)", TypeError, "no numpy.lib.scimath.sqrt"),
        ("np.frexp(x)", TypeError, "no ufunc frexp"),
        ("np.add.at(x, 0, 1)", TypeError, "add.at"),
        ("np.sum(x, where=x > 0)", TypeError, "'where' for numpy.sum"),
        ("np.exp(x, where=x > 0)", TypeError, "'where' for the ufunc exp"),
        ("x.reshape(30, order='F')", TypeError, "'order' for numpy.reshape"),
        ("np.copy(x, order='F')", TypeError, "'order' for numpy.copy"),
        ("x * 1j", TypeError, "complex128"),
    ],
)
def test_errors_come_as_the_line_is_recorded(statement, error, message, compilations):
    with pytest.raises(error, match=message):
        exec(statement, {"np": np, "x": lazyt.asarray(MATRIX)})
    assert not compilations


def test_a_lazy_index_is_checked_when_it_runs(device):
    picked = lazyt.asarray(MATRIX)[lazyt.asarray([1, 4]) + 1]
    with pytest.raises(IndexError, match="index 5"):
        np.asarray(picked)


def test_any_function_of_variables_can_be_recorded(cpu):
    x, softmax = lazyt.asarray(MATRIX), accepts_lazy(T.softmax)
    assert_same(softmax(x, axis=0), scipy.special.softmax(MATRIX, axis=0))
    assert isinstance(softmax(T.matrix()), lazyt.Variable)
    # The shape of this result depends on a value.
    assert_same(record(T.arange, (x > 0).sum()), np.arange((MATRIX > 0).sum()))


def test_lazy_arrays_are_operands_of_variables_and_scan(cpu):
    x, v, k = lazyt.asarray(MATRIX) * 2, T.dvector(), T.lscalar()
    sums, _ = lazyt.scan(lambda row, total, w: total + w * row, x, x[0] * 0, x[1])
    got = lazyt.function([v, k], [x * v, v - x, np.maximum(x, v), x[k]])(MATRIX[0], 3)
    for a, b in zip(got, [2 * MATRIX * MATRIX[0], MATRIX[0] - 2 * MATRIX, np.maximum(2 * MATRIX, MATRIX[0])]):
        np.testing.assert_allclose(a, b)
    np.testing.assert_array_equal(got[3], 2 * MATRIX[3])
    assert_same(lazyt.eval(sums), np.cumsum(4 * MATRIX * MATRIX[1], axis=0))


def test_data_sizes_and_scalars_share_code(compilations):
    for k in range(3, 9):
        data = RNG.normal(size=(k + 5, k))
        got, expected = (np.maximum(x[k : k + 3] * (k / 7) - k, -k) + x[k] for x in (lazyt.asarray(data), data))
        assert_same(got, expected)
    assert len(compilations) == 1


def test_a_repeated_operand_is_part_of_the_structure(cpu):
    a, b = lazyt.asarray([2.0, 3.0]), lazyt.asarray([5.0, 7.0])
    assert [(a * a).tolist(), (a * b).tolist()] == [[4, 9], [10, 21]]


def decay(x, v, step):
    return x * 0.9999 + step, v


def spring(x, v, step):
    v -= 0.01 * x
    x += 0.01 * v
    return x, v


def watched(x, v, step):
    x = x * 0.5 + v
    assert x.sum() < 1e9
    return x, v


def shifted(x, v, step):
    v[step % 8] = x[step % 5]
    return x[::-1], v


@pytest.mark.parametrize(("body", "steps"), [(decay, 100_000), (spring, 3000), (watched, 1000), (shifted, 1000)])
def test_a_python_loop_neither_recompiles_nor_grows(body, steps, compilations):
    state, expected = (lazyt.asarray(np.arange(8.0)), lazyt.asarray(np.ones(8))), (np.arange(8.0), np.ones(8))
    for step in range(steps):
        state, expected = body(*state, step), body(*expected, step)
        if step == 300:
            early = len(compilations)
    assert len(compilations) == early < 10
    assert sum(type(x) is tape.Entry for x in gc.get_objects()) < 1000
    for got, want in zip(lazyt.eval(state), expected):
        assert_same(got, want)


def test_importing_lazyt_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, lazyt; assert 'torch' not in sys.modules"], check=True)
