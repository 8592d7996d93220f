"""`ifelse` computes only the side that it takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_derivatives import V, assert_all_close, check_derivatives, run

import lazyt
import lazyt.tensor as T
from lazyt.core.expr import Op, walk
from lazyt.ifelse import ifelse
from lazyt.rewrite import optimise

on_cpu = pytest.mark.usefixtures("cpu")

FAILING = {
    "index": (lambda x: x[7], IndexError),
    "indices": (lambda x: x[T.cast(x * 9, "int64")].sum(), IndexError),
    "empty max": (lambda x: x[3:].max(), ValueError),
    "singular": (lambda x: T.linalg.solve(T.outer(x, x), x).sum(), np.linalg.LinAlgError),
    "mismatch": (lambda x: (x + x[1:]).sum(), ValueError),
    "product": (lambda x: T.dot(x, x[1:]), ValueError),
    "reshape": (lambda x: x.reshape((2, 2)).sum(), ValueError),
    "negative size": (lambda x: (T.ones((x.shape[0] - 5,)) * x[0]).sum(), ValueError),
    "too many steps": (lambda x: lazyt.scan(T.sin, x, n_steps=9)[0].sum(), ValueError),
}


@on_cpu
@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("name", FAILING)
def test_only_the_side_taken_can_fail(name, on_device):
    x, flag, (build, error) = T.dvector("x"), T.lscalar("flag"), FAILING[name]
    y = ifelse(T.sin(x).sum() * flag > 0 if on_device else flag, build(x), (x * x).sum())
    f = lazyt.function([x, flag], [y, T.grad(y, x), T.Rop(y, x, x)])
    want = [V @ V, 2 * V, 2 * V @ V]
    assert_all_close(f(V, 0), want)
    with pytest.raises(error):
        f(V, 1)
    assert_all_close(f(V, 0), want)


@on_cpu
def test_enormous_work_on_the_other_side():
    def build(x):
        endless = lazyt.scan(T.sin, None, x, n_steps=10**13)[0][-1]
        vast = (T.arange(10**13) * x[0]).sum() + T.sort(T.alloc(x[0], 10**13))[0]
        y = ifelse(x[0] > 0, 2 * x, endless + vast)
        return [y, T.grad(y.sum(), x)]

    assert_all_close(run(build, V), [2 * V, [2, 2, 2]])


def test_a_guarded_lookup(device):
    x, i = T.dvector("x"), T.lscalar("i")
    y = ifelse(i < x.shape[0], x[i] * x, T.sqrt(x[:1]))
    f = lazyt.function([x, i], [y, T.grad(y.sum(), x)])
    assert_all_close(f(V, 1), [V[1] * V, V[1] + np.array([0, V.sum(), 0])])
    assert_all_close(f(V, 5), [V[:1] ** 0.5, [0.5 / V[0] ** 0.5, 0, 0]])


@on_cpu
@pytest.mark.parametrize("on_device", [False, True])
def test_shapes_may_differ(on_device):
    x = T.dvector("x")
    condition = x.sum() > 0 if on_device else x.shape[0] > 2
    a, b = ifelse(condition, [x[1:], T.outer(x, x)], [T.concatenate([x, x]), x[None, :]])
    total = lazyt.map(T.exp, a)[0].sum() + b.sum()
    f = lazyt.function([x], [a, b, b.shape, T.grad(total, x)])
    assert_all_close(f(V), [V[1:], np.outer(V, V), [3, 3], np.exp(V) * [0, 1, 1] + 2 * V.sum()])
    assert_all_close(f(V[:2]), [np.tile(V[:2], 2), V[None, :2], [1, 2], 2 * np.exp(V[:2]) + 1])
    assert_all_close(f(V[:0]), [[], np.zeros((1, 0)), [1, 0], []])


@on_cpu
def test_nested_and_chained_choices():
    x, i = T.dvector("x"), T.lscalar("i")
    inside = i < 3
    nested = ifelse(inside, ifelse(x[i] > 0, T.log(x[i]), x[i + 1]), ifelse(i < 6, x[i - 3] ** 2, 0.0))
    again = ifelse(inside, nested * x[i], nested)
    either = x[i]
    shared = ifelse(i < 1, either, 0) + ifelse(T.eq(i, 1), either * 2, 0)
    f = lazyt.function([x, i], [again, T.grad(again, x), shared, T.grad(shared, x)])
    assert_all_close(f(V, 0), [0.5 * np.log(0.5), [1 + np.log(0.5), 0, 0], 0.5, [1, 0, 0]])
    assert_all_close(f(V, 1), [-3, [0, 2, -1.5], -3, [0, 2, 0]])
    assert_all_close(f(V, 4), [2.25, [0, -3, 0], 0, [0, 0, 0]])
    assert_all_close(f(V, 9), [0, [0, 0, 0], 0, [0, 0, 0]])


@on_cpu
def test_a_condition_written_twice_is_as_lazy():
    def build(x, i):
        value = T.exp(x[i])
        y = ifelse(i < 3, value, 1.0) + ifelse(i < 3, 2 * value, x[0])
        return [y, T.grad(y, x)]

    assert_all_close(run(build, V, 7), [1.5, [1, 0, 0]])


@on_cpu
def test_a_long_chain_of_alternatives():
    x, i = T.dvector("x"), T.lscalar("i")
    y = x.sum()
    for k in range(12):
        y = ifelse(T.eq(i, k), x[k] * k, y)
    f = lazyt.function([x, i], [y, T.grad(y, x)])
    assert_all_close([*f(V, 2), *f(V, -1)], [4, [0, 0, 2], 1, [1, 1, 1]])


def chain(choose, x, flags, length):
    y = x
    for k in range(length):
        y = choose(flags[k], 2 * y, x) + choose(flags[k + 1], y * y, x)
    return y


@on_cpu
def test_conditions_that_recur_down_a_chain():
    x, flags = T.dvector("x"), T.lvector("flags")
    y = chain(ifelse, x, flags, 3)
    f = lazyt.function([x, flags], [y, T.grad(y.sum(), x)])
    for chosen in [[1, 0, 1, 1], [0, 0, 0, 1], [1, 1, 1, 1]]:
        want = chain(np.where, V + 1e-30j, chosen, 3)
        assert_all_close(f(V, chosen), [want.real, want.imag * 1e30])


def test_a_chain_is_not_copied_exponentially():
    def count(outputs):
        return sum(1 + (count(x.attr.computed) if x.op is Op.LOOP else 0) for x in walk(outputs))

    x = T.dvector("x")
    ends = [chain(ifelse, x, T.lvector(), length) for length in (8, 16)]
    short, long = (count(optimise([y, T.grad(y.sum(), x)])) for y in ends)
    assert long < 4 * short


def test_inside_a_loop(device):
    def build(x):
        h, _ = lazyt.scan(lambda i, h: ifelse(i < 3, h * x[i], h + 1), T.arange(5), x[0])
        return [h, T.grad(h[-1], x)]

    assert_all_close(run(build, V), [[0.25, -0.375, -0.75, 0.25, 1.25], [-3, 0.5, -0.375]])


@on_cpu
@pytest.mark.parametrize("checkpoint", [None, 2])
def test_a_side_that_ignores_the_step_is_not_hoisted(checkpoint):
    def build(x, w):
        def step(v, h):
            return ifelse(v > 9, (x + x[1:]).sum() * x[8] * T.log(-w), h * v) + ifelse(w < 0, x[9] * h, w)

        h = lazyt.scan(step, x, w, checkpoint=checkpoint)[0][-1]
        return [h, T.grad(h, w), T.Rop(h, w, w)]

    assert_all_close(run(build, V, 2.0), [-3, -1.5, -3])


@on_cpu
def test_the_other_side_leaves_no_nan():
    def build(x):
        root = T.sqrt(x)
        y = ifelse(x.min() > 0, T.dot(root, T.log(x)), (x**3).sum())
        g = T.grad(y, x)
        stepwise = lazyt.map(lambda v: ifelse(v > 0, T.sqrt(v), v * v), x)[0].sum()
        return [g, T.grad(g.sum(), x), T.Rop(g, x, x), T.grad(y, root), T.grad(T.grad(stepwise, x).sum(), x)]

    assert_all_close(run(build, V), [3 * V**2, 6 * V, 6 * V**2, 0 * V, [-0.25 * 0.5**-1.5, 2, -0.25 * 2**-1.5]])


@on_cpu
@pytest.mark.parametrize("sign", [1, -1])
def test_second_derivatives(sign):
    def build(x, w):
        def step(v, h):
            return ifelse(v > 0, T.tanh(h * v + T.log(v)), T.exp(h[::-1] * w) / h.sum())

        looped = lazyt.scan(step, x, x)[0]
        return [looped, ifelse(w > 0, looped[-1] * T.sqrt(w), lazyt.map(lambda v: v * v * w, x[1:])[0])]

    check_derivatives(build, V, 0.3 * sign)


def test_updates(device):
    state, i = lazyt.shared(V), T.lscalar("i")
    f = lazyt.function([i], state.sum(), updates={state: ifelse(i < state.shape[0], state[1:] * state[i], state)})
    assert_allclose([f(7), f(2), f(2)], [1, 1, 1])
    assert_array_equal(state.get_value(), [-3, 4])


def test_types_and_errors():
    c, x = T.iscalar("c"), T.fvector("x")
    assert ifelse(c, x.sum(), 0).dtype == "float32"
    assert lazyt.ifelse(c, x, T.dvector()).dtype == "float64"
    assert isinstance(ifelse(c, (x, c), (x, c)), tuple)
    with pytest.raises(TypeError, match="switch"):
        ifelse(x > 0, x, x)
    with pytest.raises(TypeError, match="rank"):
        ifelse(c, x, c)
    with pytest.raises(ValueError, match="equally many"):
        ifelse(c, [x, x], [x])


@pytest.mark.parametrize("loops", [False, True])
def test_a_side_that_could_be_cut_into_tiles_still_checks_its_sizes(device, loops):
    x, z, condition = T.fmatrix("x"), T.fvector("z"), T.bscalar("condition")
    side = lazyt.scan(lambda row, h: T.tanh(h + row), x, z)[0] if loops else T.tanh(x * z).sum(0) + x
    f, data = lazyt.function([x, z, condition], ifelse(condition, side, x)), np.ones((300, 1024), "f")
    assert f(data, np.ones(1100, "f"), 0).shape == data.shape
    with pytest.raises(ValueError, match="1100"):
        f(data, np.ones(1100, "f"), 1)


def test_a_side_is_planned_as_running_once(cpu):
    x, condition = T.fmatrix("x"), T.bscalar("condition")
    f = lazyt.function([x, condition], ifelse(condition, T.tanh(x).sum(0) + x, x))
    assert f.explain(np.ones((3, 10), "f"), 1).launches < 10
