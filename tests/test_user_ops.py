"""Operations written in Python, and `Print`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_derivatives import assert_all_close, check_derivatives, run
from test_linalg import normal

import lazyt
import lazyt.tensor as T
from lazyt.gradient import DisconnectedType, NullTypeGradError
from lazyt.host import handover
from lazyt.ifelse import ifelse
from lazyt.printing import Print
from lazyt.user_ops import Apply, Op, as_op, grad_undefined

on_cpu = pytest.mark.usefixtures("cpu")


class SinCos(Op):
    __props__ = ()

    def make_node(self, x):
        x = T.as_tensor_variable(x)
        return Apply(self, [x], [x.type(), x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0], output_storage[1][0] = np.sin(inputs[0]), np.cos(inputs[0])

    def L_op(self, inputs, outputs, gradients):
        return [gradients[0] * outputs[1] - gradients[1] * outputs[0]]


class Scale(Op):
    """Its gradient is another application of itself."""

    itypes, otypes = (T.dvector, T.dscalar, T.lscalar), (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * inputs[1]

    def infer_shape(self, node, shapes):
        return shapes[:1]

    def grad(self, inputs, gradients):
        return [self(gradients[0], *inputs[1:]), grad_undefined(self, 1, inputs[1]), DisconnectedType()()]


def counting_unique(calls):
    @as_op([T.dvector], [T.dvector, T.lvector, T.iscalar])
    def unique(x):
        calls.append(x)
        return *np.unique(x, return_counts=True), len(x)

    return unique


def test_shapes_found_by_running(device):
    calls, x = [], T.dvector()
    values, counts, length = counting_unique(calls)(x + 1)
    f = lazyt.function([x], [values * counts, values.shape[0], length])
    assert_all_close(f([2.0, 1.0, 2.0]), [[2, 6], 2, 3])
    assert_all_close(f([5.0, 5.0, 5.0]), [[18], 1, 3])
    assert_all_close(f([]), [[], 0, 0])
    assert [list(seen) for seen in calls] == [[3, 2, 3], [6, 6, 6], []]


def test_lanes_and_steps_of_different_sizes(device):
    calls = []
    unique, x = counting_unique(calls), np.array([[1.0, 1, 2, 9], [3, 3, 3, 9], [4, 5, 6, 7]])
    got = run(lambda x: lazyt.vmap(lambda row, n: unique(row[:n])[0])(x, np.array([3, 2, 4])), x)
    assert_array_equal(got, [[1, 2, 0, 0], [3, 0, 0, 0], [4, 5, 6, 7]])
    assert [len(seen) for seen in calls] == [3, 2, 4]
    assert_array_equal(run(lambda x: lazyt.map(lambda row: unique(row)[0].sum(), x)[0], x), [12, 12, 22])


@on_cpu
def test_results_that_were_dropped_are_computed_again(monkeypatch):
    monkeypatch.setattr(handover, "MOST_STALE_BYTES", 0)
    x = normal(3, 2)
    assert_all_close(run(lazyt.vmap(SinCos()), x), [np.sin(x), np.cos(x)])


@on_cpu
@pytest.mark.parametrize(
    "build",
    [
        SinCos(),
        lambda x: Scale()(x[0] ** 2, np.float64(3), np.int64(0)),
        lambda x: lazyt.vmap(lambda row: SinCos()(row)[1])(x),
        lambda x: lazyt.scan(lambda row, h: SinCos()(h * row)[0], x, x[0])[0],
    ],
)
def test_derivatives(build):
    check_derivatives(build, normal(3, 2))


@on_cpu
def test_own_forward_rule():
    class Double(Op):
        itypes = otypes = (T.dvector,)

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = 2 * inputs[0]

        def R_op(self, inputs, points):
            return [self(points[0])]

    assert_array_equal(run(lambda x: T.Rop(Double()(x), x, x + 1), np.arange(2.0)), [2, 4])


def test_missing_derivatives():
    x, factor = T.dvector(), T.dscalar("factor")
    with pytest.raises(NullTypeGradError, match="sort has no derivative"):
        T.grad(as_op(T.dvector, T.dvector)(np.sort)(x).sum(), x)
    with pytest.raises(NullTypeGradError, match="input 1, 'factor'"):
        T.grad(Scale()(x, factor, T.lscalar()).sum(), factor)
    with pytest.raises(TypeError, match="input 0 of Scale must be float64"):
        Scale()(T.fvector(), factor, T.lscalar())
    assert len({SinCos(), SinCos(), Scale(), Scale()}) == 3


@as_op(T.dscalar, T.dscalar)
def root(x):
    if x < 0:
        raise KeyError("negative")
    return np.sqrt(x)


def test_exception_reaches_the_caller_and_changes_nothing(device):
    x, total = T.dscalar(), lazyt.shared(0.0)
    f = lazyt.function([x], root(x), updates={total: total + 1})
    with pytest.raises(KeyError, match="negative"):
        f(-1.0)
    assert (f(4.0), total.get_value()) == (2, 1)


@on_cpu
def test_not_run_where_it_is_not_needed():
    def guarded(x):
        return ifelse(x > 0, root(x), x)

    def build(x, n):
        return [guarded(x[0]), lazyt.vmap(guarded)(x), lazyt.scan(lambda: root(x[0]), n_steps=n)[0]]

    assert_all_close(run(build, np.array([-1.0, 4.0]), np.array(0)), [-1, [-1, 2], []])


@on_cpu
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype("float32"), "declared as float64 with 1 dimensions, but its value is float32 with 1"),
        (lambda x: x[None], "its value is float64 with 2"),
        (lambda x: x[1:], r"has shape \(2,\), but .* gave \(3,\)"),
        (lambda x: (x, x), "returned 2 values"),
        (lambda x: None, "given no value"),
    ],
)
def test_wrong_results(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(as_op(T.dvector, T.dvector, lambda node, shapes: shapes)(function), normal(3))


def test_print(device, capsys):
    x = T.dvector()
    y = Print("second", attrs=["shape", "max"])(Print("first")(x) * Print("constant")(2))
    f = lazyt.function([x], T.grad(y.sum(), x) + y)
    assert not capsys.readouterr().out
    for _ in range(2):
        assert_array_equal(f([1.0, 2.0]), [4, 6])
        *earlier, shape, top = capsys.readouterr().out.splitlines()
        assert sorted(earlier) == ["constant __str__ = 2", "first __str__ = [1. 2.]"]
        assert [shape, top] == ["second shape = (2,)", "second max = 4.0"]


def recorder(seen):
    return Print(global_fn=lambda op, value: seen.append(value.tolist()))


def test_print_at_each_step(device):
    states, weights = [], []

    def build(w):
        history, _ = lazyt.scan(lambda h: recorder(states)(h) * recorder(weights)(w), outputs_info=w, n_steps=3)
        return [history[-1], T.grad(history[-1], w)]

    assert_all_close(run(build, np.array(2.0)), [16, 32])
    assert (states, weights) == ([2, 4, 8], [2, 2, 2])


@on_cpu
def test_print_in_lanes_and_branches():
    seen = []
    got = run(lazyt.vmap(lambda x: ifelse(x > 0, recorder(seen)(x), -x)), np.array([1.0, -2.0, 3.0]))
    assert (got.tolist(), seen) == ([1, 2, 3], [1, 3])
