"""`lazyt.function`: arguments, results, givens and eval."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt import function

x, y = T.dvector("x"), T.dvector("y")


def identity(dtype, value, **options):
    placeholder = T.tensor(dtype, [False] * np.ndim(value), "given")
    return function([placeholder], placeholder, **options)(value)


def test_arguments_that_convert(device):
    for dtype, values in {
        "float32": [[1, 2], range(3), (0.1, 0.2), np.int16([1]), np.int64([2**24]), 0.1, [], [True], [np.nan]],
        "float64": [np.float32([0.1]), np.int64([3]), np.array([1.5], ">f8")],
        "int32": [2.0, np.int64(2), np.int64([2**31 - 1]), np.uint8([255]), []],
    }.items():
        for value in values:
            assert_array_equal(identity(dtype, value), np.asarray(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", np.ones(2)),
        ("float32", np.float64(0.1)),
        ("float32", torch.ones(2, dtype=torch.float64)),
        ("float32", np.int64([2**24 + 1])),
        ("int32", 2.5),
        ("int32", [1, np.nan]),
        ("int32", 2**40),
        ("uint8", np.int8([-1])),
        ("int64", np.uint64([2**63])),
        ("bool", [2]),
    ],
)
def test_lossy_arguments_name_the_fix(dtype, value):
    with pytest.raises(TypeError, match=f"'given'.*{dtype}.*allow_input_downcast"):
        identity(dtype, value)


def test_allow_input_downcast(device):
    assert identity("int32", 2.5, allow_input_downcast=True) == 2
    assert_array_equal(identity("float32", np.array([0.1]), allow_input_downcast=True), np.float32([0.1]), strict=True)


def test_strided_and_read_only_arguments(device):
    m, data = T.dmatrix(), np.arange(12.0).reshape(3, 4)
    f = function([m], m + 1)
    for view in (data, data.T, data[::-1, ::2], np.broadcast_to(data[0], (3, 4)), data[:0]):
        assert_array_equal(f(view), view + 1, strict=True)


def test_torch_in_gives_torch_out(device):
    f = function([x, y], x + y)
    for tensor in (torch.tensor([1.0, 2.0], requires_grad=True), torch.arange(1, 3), torch.tensor([1.0, 9, 2])[::2]):
        result = f(tensor, [10, 20])
        assert (result.dtype, result.tolist()) == (torch.float64, [11, 22])
    assert type(f([1, 2], [1, 2])) is np.ndarray


def test_output_containers(device):
    total = x.sum()
    single = function([x], total)([1, 2])
    assert type(single) is np.ndarray and single.shape == () and single == 3
    assert function([x], [total])([1, 2]) == function([x], (total,))([1, 2]) == [3]
    assert function([x], {"total": total, "size": x.size})([1, 2]) == {"total": 3, "size": 2}
    assert function([])() == function([], [])() == []


def test_results_share_no_memory(device):
    w, double, data = lazyt.shared(np.ones(2)), 2 * x, np.ones(2)
    f = function([x], [x, x[:], double, double, 2 * x, w, T.constant([1.0, 1.0])])
    first = f(data)
    for result in first:
        result += 10
    assert [result[0] for result in f(data)] == [1, 1, 2, 2, 2, 1, 1]
    assert [result[0] for result in first] == [11, 11, 12, 12, 12, 11, 11]


def test_constants_are_copied(device):
    data = np.ones(2)
    out = x + data
    data[:] = 5
    assert function([x], out)([1, 2]).tolist() == [2, 3]


def test_calls_by_name(device):
    f = function([x, y], x - y)
    assert f(y=[1], x=[5]) == f([5], y=[1]) == 4
    this = T.dscalar("self")
    assert function([this], this + 1)(self=1) == 2


def test_unused_inputs(device):
    with pytest.raises(lazyt.UnusedInputError, match=r"'y'.*on_unused_input"):
        function([x, y], x + 1)
    with pytest.warns(UserWarning, match="'y'") as caught:
        function([x, y], x + 1, on_unused_input="warn")
    assert caught[0].filename == __file__
    assert function([x, y], x + 1, on_unused_input="ignore")([1], [5, 6]) == 2
    assert function([x], x.shape[0])([5, 6]) == 2


def test_an_intermediate_input_cuts_the_graph(device):
    hidden = T.exp(x)
    assert function([hidden], hidden / hidden.shape[0])([2, 4]).tolist() == [1, 2]


def test_givens(device):
    w, hidden, z = lazyt.shared(np.ones(1)), T.exp(x), T.dvector("z")
    assert function([y], x + w, givens={x: y * 2, w: np.array([10.0])})([1]) == 12
    assert function([x, y], hidden + T.exp(x), givens=[(hidden, y)])([0], [5]) == 6
    for givens in ([(x, z * 2), (y, x + 1)], [(y, x + 1), (x, z * 2)]):
        assert function([z], x * y, givens=givens)([3]) == 42
    function([y], updates={w: w + x}, givens={x: y * 2})([1])
    assert w.get_value() == 3
    assert function([], w + 1, givens={w: w * 2})() == 7


def test_short_last_minibatch(device):
    data, i = lazyt.shared(np.arange(10.0)), T.lscalar()
    f = function([i], x * 2, givens={x: data[i * 4 : (i + 1) * 4]})
    assert [f(k).tolist() for k in (0, 2, 1, 3)] == [[0, 2, 4, 6], [16, 18], [8, 10, 12, 14], []]


def test_eval(device):
    out, w = x - y, lazyt.shared(2.0)
    assert [out.eval({x: [5], y: [1]}), out.eval({y: [5], x: [1]}), out.eval({x: [7], y: [1]})] == [4, -4, 6]
    square = w * w
    assert square.eval() == 4
    w.set_value(3)
    assert square.eval() == 9
    with pytest.raises(lazyt.MissingInputError, match="'y'"):
        out.eval({x: [1]})


def test_a_graph_deeper_than_the_python_stack(monkeypatch):
    monkeypatch.setattr(lazyt.config, "device", "cpu")
    out = x
    for _ in range(1100):
        out = out + y
    assert function([x, y], [out, T.grad(out.sum(), y)])([1], [2]) == [2201, 1100]
