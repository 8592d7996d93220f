import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt import ifelse, scan, until, vmap
from lazyt.gradient import NullTypeGradError, custom_gradient, grad_clip, hessian, jacobian, zero_grad

RANDOM = np.random.default_rng(0)
V, U = RANDOM.normal(size=(2, 3, 5))
M, N = RANDOM.normal(size=(2, 3, 5, 5))
K = np.array([2, 4, 3])


def placeholders(arrays):
    return [T.tensor(np.asarray(x).dtype, [False] * np.ndim(x)) for x in arrays]


def compiled(fn, *arrays):
    inputs = placeholders(arrays)
    return lazyt.function(inputs, fn(*inputs), on_unused_input="ignore")


def run(fn, *arrays):
    return compiled(fn, *arrays)(*arrays)


def looped(fn, *arrays, in_axes=None):
    """What the list `fn` gives lane by lane, padded with zeros. This always runs on the CPU, which compiles fastest."""
    in_axes = in_axes or [0] * len(arrays)
    count = len(arrays[in_axes.index(0)])
    lanes = [[x if axis is None else x[k] for x, axis in zip(arrays, in_axes)] for k in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazyt.config, "device", "cpu")
        f = compiled(fn, *lanes[0])
        results = [f(*lane) for lane in lanes]
    stacks = []
    for rows in zip(*results):
        stacks.append(np.zeros((count, *map(max, zip(*(row.shape for row in rows)))), rows[0].dtype))
        for k, row in enumerate(rows):
            stacks[-1][k, *map(slice, row.shape)] = row
    return stacks


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-10, 1e-12, equal_nan=False, strict=True)


def assert_equals_loop(fn, *arrays, in_axes=None):
    assert_close(run(vmap(fn, in_axes or 0), *arrays), looped(fn, *arrays, in_axes=in_axes))


def assert_gradients_equal_loop(cost, *arrays, in_axes=None):
    """For the float arguments, with the gradient taken inside vmap and outside it."""
    axes, reals = in_axes or [0] * len(arrays), [k for k, x in enumerate(arrays) if x.dtype.kind == "f"]

    def gradients(*xs):
        return T.grad(cost(*xs), [xs[k] for k in reals])

    expected = looped(gradients, *arrays, in_axes=in_axes)
    assert_close(run(vmap(gradients, axes), *arrays), expected)
    outside = run(lambda *xs: T.grad(vmap(cost, axes)(*xs).sum(), [xs[k] for k in reals]), *arrays)
    assert_close(outside, [rows if axes[k] == 0 else rows.sum(0) for k, rows in zip(reals, expected)])


def positive(m):
    return m @ m.T + T.eye(m.shape[0], dtype="float64")


PRIMITIVES = {
    "elementwise": lambda v, m, k: [T.where(m > 0, v * k, T.tanh(m))],
    "sizes": lambda v, m, k: [T.arange(v.shape[0]) * k + m.shape[1]],
    "views": lambda v, m, k: [T.broadcast_to(v[:, None], (2, 5, 5)).reshape((10, 5)).T + m.flatten()[1:21:2]],
    "concatenate": lambda v, m, k: [T.concatenate([m, v[None]])],
    "gather": lambda v, m, k: [m[k] + m[:, -k] + v[[0, 2, 2, 1, -1]]],
    "scatter": lambda v, m, k: [T.inc_subtensor(T.set_subtensor(m[k], v)[[0, 0]], v)],
    "place": lambda v, m, k: [T.set_subtensor(m[1:3], v)],
    "reduce": lambda v, m, k: [m.max(0) + v.prod() + m.argmin(1)],
    "matmul": lambda v, m, k: [m @ v + v @ m],
    "library": lambda v, m, k: [T.linalg.solve(m, v), T.sort(m, 0)],
    "loop": lambda v, m, k: [T.cumsum(m * v, 1)],
    "ifelse": lambda v, m, k: [ifelse(k > 2, v * 2, m[0])],
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitive(device, name):
    assert_equals_loop(PRIMITIVES[name], V, M, K)


@pytest.mark.parametrize("mapped", range(3))
@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitive_with_one_argument_mapped(cpu, name, mapped):
    arrays = [x if k == mapped else x[0] for k, x in enumerate([V, M, K])]
    assert_equals_loop(PRIMITIVES[name], *arrays, in_axes=[0 if k == mapped else None for k in range(3)])


RAGGED = {
    "slice": lambda v, m, k: m[k:, :k] * v[:k],
    "stride": lambda v, m, k: v[::k] + m[0, ::-k],
    "reduce": lambda v, m, k: v[:k].max() + m[:k].min(0) + m[:, :k].prod(1) + v[:k].mean() + v[k:].argmax(),
    "logarithm": lambda v, m, k: T.log(T.exp(v[:k])).sum() + T.sqrt(T.square(m[:k]).sum(1)).sum(),
    "matmul": lambda v, m, k: T.log(T.square(m[:k, :k])) @ v[:k],
    "reshape": lambda v, m, k: m[:k, :2].flatten() * v[0],
    "concatenate": lambda v, m, k: T.concatenate([v[:k], m[0], v[k:]]),
    "write": lambda v, m, k: T.set_subtensor(m[0, k:], v[k:]),
    "index": lambda v, m, k: v[:k][-1] * m[T.arange(k)],
    "cumsum": lambda v, m, k: T.cumsum(T.log(T.square(m[:k, :k])), 1) * v[0],
    "sort": lambda v, m, k: T.sort(v[:k]) * T.argsort(m[0, :k]) + m[1, :k],
    "solve": lambda v, m, k: T.linalg.solve(m[:k, :k], v[:k]),
    "cholesky": lambda v, m, k: T.linalg.cholesky(positive(m[:k])) * v[0] + T.linalg.slogdet(m[:k, :k])[1],
    "ifelse": lambda v, m, k: ifelse(k > 2, T.tanh(v[1:]) * m[0, 1:], T.exp(m[1])),
    "ifelse of slices": lambda v, m, k: ifelse(k < 4, m[:k] @ v, T.sin(v[:1])),
}


@pytest.mark.parametrize("name", RAGGED)
def test_lanes_of_different_lengths(cpu, name):
    assert_equals_loop(lambda *xs: [RAGGED[name](*xs)], V, M, K)


@pytest.mark.parametrize("name", RAGGED)
def test_gradients_of_lanes_of_different_lengths(cpu, name):
    assert_gradients_equal_loop(lambda *xs: T.sin(RAGGED[name](*xs)).sum(), V, M[0], K, in_axes=[0, None, 0])


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (lambda v, k: v[:k] + v[: 6 - k], ValueError, "shapes differ in a lane of vmap"),
        (lambda v, k: v[:k].reshape((2,)), ValueError, "in a lane of vmap"),
        (lambda v, k: scan(lambda h: h[:2], outputs_info=v[:k], n_steps=2)[0], ValueError, "in a lane of vmap"),
        (lambda v, k: v[:k][2], IndexError, "out of range"),
        (lambda v, k: v[k + 1 :].max(), ValueError, "in a lane of vmap"),
        (lambda v, k: scan(T.sin, v, n_steps=k + 2)[0], ValueError, "in a lane of vmap: n_steps is"),
        (lambda v, k: T.linalg.eigh(T.outer(v[:k], v[:k]))[0], NotImplementedError, "eigh at .* differs between lanes"),
    ],
)
def test_padding_hides_no_error(cpu, fn, error, message):
    with pytest.raises(error, match=message):
        run(vmap(fn), V, K)


STARTS = np.array([3.0, 0.5, 40.0, 9.0])


def shrink(x, rate, **options):
    return scan(lambda h: (h * rate, until(h * rate < 1)), outputs_info=x, n_steps=5, **options)[0]


def test_until_stops_each_lane_apart(device):
    def summaries(x):
        history = shrink(x, 0.5)
        return history, history[-1], history.sum(), history.mean(), history.shape[0]

    taken = np.array([2, 1, 5, 4])
    history = np.where(np.arange(5) < taken[:, None], STARTS[:, None] * 0.5 ** np.arange(1, 6), 0)
    expected = [history, STARTS * 0.5**taken, history.sum(1), history.sum(1) / taken, taken]
    assert_close(run(vmap(summaries), STARTS), expected)


def test_gradient_through_until(device):
    assert_gradients_equal_loop(lambda x, rate: shrink(x, rate).mean(), STARTS, np.array(0.5), in_axes=[0, None])


@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("read", [lambda h: h[-1], lambda h: T.log(h).sum()], ids=["last", "all"])
def test_gradient_of_a_history_that_stops(cpu, read, checkpoint):
    def cost(x, rate):
        return read(shrink(x, rate, checkpoint=checkpoint))

    assert_gradients_equal_loop(cost, STARTS, np.array(0.5), in_axes=[0, None])


def test_nan_in_a_stopped_lane_stays_out_of_the_gradient(cpu):
    def cost(x, w):
        def step(h):
            return h - 1, T.log(h) @ w, T.sqrt(h).sum(), until(h.min() < 1)

        _, products, roots = scan(step, outputs_info=[x, None, None], n_steps=9)[0]
        return products.sum() + roots.sum()

    assert_gradients_equal_loop(cost, np.abs(V) / 9 + K[:, None], M[0], in_axes=[0, None])


def test_truncated_gradient_is_taken_inside(cpu):
    assert_equals_loop(lambda x, r: [T.grad(shrink(x, r, truncate_gradient=2)[-1], r)], STARTS, np.full(4, 0.5))
    x = T.dvector()
    with pytest.raises(NullTypeGradError, match="take the gradient inside vmap"):
        T.grad(vmap(lambda x: shrink(x, 0.5, truncate_gradient=2)[-1])(x).sum(), x)


def test_only_a_live_lane_raises_in_a_loop(device):
    def walk(start, table):
        return scan(lambda k: (k + 1, table[k], until(k >= 4)), outputs_info=[start, None], n_steps=9)[0][1][-1]

    f = compiled(vmap(walk, [0, None]), K, V[0])
    assert_close([f([4, 0, 2], V[0])], [np.full(3, V[0, 4])])
    with pytest.raises(IndexError, match="index 5"):
        f([4, 5, 2], V[0])


def test_only_the_side_taken_raises(device):
    f = compiled(vmap(lambda k, v, limit: ifelse(k < limit, v[k], -v[0]), [0, 0, None]), K, V, 5)
    assert_close([f([1, 7, 4], V, 5)], [np.array([V[0, 1], -V[1, 0], V[2, 4]])])
    with pytest.raises(IndexError, match="index 7"):
        f([1, 7, 4], V, 8)


def test_a_side_that_no_lane_takes_cannot_raise(cpu):
    f = compiled(vmap(lambda k, v: ifelse(k > 4, v[9], v[0] * k), [0, None]), K, V[0])
    assert_close([f(K, V[0])], [V[0, 0] * K])
    with pytest.raises(IndexError, match="index 9"):
        f(K + 1, V[0])


def test_nan_on_the_other_side_stays_out_of_the_gradient(cpu):
    def cost(v, w):
        return ifelse(v.min() > 0, (T.log(v) @ w).sum() + T.cumsum(T.sqrt(v)).sum(), (v @ w).sum())

    assert_gradients_equal_loop(cost, np.stack([V[0], np.abs(V[1])]), M[0], in_axes=[0, None])


def recur(v, w, steps):
    return scan(lambda h: T.tanh(h @ w), outputs_info=v, n_steps=steps)[0]


def test_each_lane_has_its_own_number_of_steps(device):
    assert_equals_loop(lambda *xs: [h := recur(*xs), h[-1]], V, M[0], np.array([2, 0, 3]), in_axes=[0, None, 0])


def test_lanes_without_steps_keep_their_trailing_shape(cpu):
    def total(v, k, steps):
        return scan(lambda h: T.sin(h), outputs_info=v[:k], n_steps=steps)[0].sum(0) + v[:k]

    assert_equals_loop(lambda *xs: [total(*xs)], V, K, np.array([2, 0, 3]))
    assert_gradients_equal_loop(lambda *xs: total(*xs).sum(), V, K, np.array([2, 0, 3]))


def test_nested_scans(cpu):
    def cost(v, w, k):
        def step(count, h):
            inner = recur(h, w, count + k)
            return inner[-1] + inner.mean(0), until(count + k >= 4)

        return scan(step, T.arange(4), v)[0].sum()

    assert_equals_loop(lambda *xs: [cost(*xs)], V, M, K)
    assert_gradients_equal_loop(cost, V, M[0], K, in_axes=[0, None, 0])


def test_derivatives_of_lanes_that_stop_apart(cpu):
    def derivatives(v, k):
        history = scan(lambda t, h: (T.sin(h) * v, until(t >= k)), T.arange(4), v)[0]
        return [jacobian(history, v), hessian(history.sum(), v), T.Rop(history, v, U[0])]

    assert_equals_loop(derivatives, V, K - 2)


def test_hessian_of_vmap(cpu):
    def cost(rate, x):
        return T.log(shrink(x, rate) - rate * x / 99).mean()

    (got,) = run(lambda rate, x: [hessian(vmap(cost, [None, 0])(rate, x).sum(), rate)], np.array(0.5), STARTS)
    (rows,) = looped(lambda rate, x: [hessian(cost(rate, x), rate)], np.array(0.5), STARTS, in_axes=[None, 0])
    assert_close([got], [np.asarray(rows.sum())])


def test_factorisation_after_a_choice(cpu):
    assert_equals_loop(lambda m, n, k: [T.linalg.eigh(ifelse(k > 2, positive(m), positive(n)))[0]], M, N, K)


def test_nested_vmap(device):
    assert_close([run(vmap(vmap(T.dot, [None, 0]), [0, None]), V, U)], [V @ U.T])


def test_nested_vmap_over_lanes_that_stop_apart(cpu):
    def rows(starts, rate, k):
        return list(vmap(lambda x: (history := shrink(x, rate), history[-1]))(starts[:k]))

    assert_equals_loop(rows, np.abs(V) * 9, np.array([0.5, 0.2, 0.7]), K)
    assert_gradients_equal_loop(lambda *xs: rows(*xs)[0].sum(), np.abs(V) * 9, np.array([0.5, 0.2, 0.7]), K)


def test_empty_batch(device):
    def fn(v, w, k):
        return [v @ w, v[k], v[:k], recur(v, w, k)[-1], shrink(v[0], 0.5)]

    results = run(vmap(fn, [0, None, 0]), V[:0], M[0], K[:0])
    assert [x.shape for x in results] == [(0, 5), (0,), (0, 0), (0, 5), (0, 0)]


def test_custom_gradients(cpu):
    def cost(v, w, k):
        straight = custom_gradient(T.round(v[:k]), v[:k], lambda g, value, x: g * x.mean() * w[0])
        return (grad_clip(v * w, -0.5, 0.5) ** 2).sum() + (zero_grad(v) * w).sum() + (straight**2).sum()

    assert_gradients_equal_loop(cost, V, U, K)
    assert_gradients_equal_loop(cost, V, U[0], K, in_axes=[0, None, 0])


def test_custom_gradient_of_an_unmapped_value_applies_to_each_lane(cpu):
    assert_gradients_equal_loop(lambda v, w: (grad_clip(w, -0.5, 0.5) * v).sum(), V, U[0], in_axes=[0, None])


def test_axes(cpu):
    fn = vmap(lambda v, m, scale: (m @ v * scale, m * 2), in_axes=(1, -1, None), out_axes=(0, 1))
    got = run(lambda v, m: fn(v, m, 3), V.T, np.moveaxis(M, 0, -1))
    assert_close(got, [np.einsum("bij,bj->bi", M, V) * 3, np.moveaxis(M * 2, 0, 1)])


def test_results_keep_their_container(cpu):
    named = vmap(lambda v: {"total": v.sum(), "one": 1.0})(V)
    assert_close([named["total"].eval(), named["one"].eval()], [V.sum(1), np.ones(3, "float32")])
    assert type(vmap(lambda v: (v, v))(V)) is tuple
    assert type(vmap(lambda v: [v])(V)) is list


def test_mistakes_are_named(cpu):
    x, y = T.dmatrix("x"), T.dmatrix("y")
    with pytest.raises(ValueError, match="in_axes has 1 entries, but there are 2 arguments"):
        vmap(T.add, [0])(x, y)
    with pytest.raises(ValueError, match="out_axes has 2 entries, but there are 1 results"):
        vmap(T.sin, 0, [0, 0])(x)
    with pytest.raises(ValueError, match="at least one argument"):
        vmap(T.sin, [None])(x)
    with pytest.raises(ValueError, match=r"axis 2 .* 'x'"):
        vmap(T.sin, 2)(x)
    with pytest.raises(ValueError, match="3 slices of 'x', but 2 of 'y'"):
        vmap(T.add)(x, y).eval({x: V, y: U[:2]})
    with pytest.raises(ValueError, match="3 slices of 'x', but 2 of 'y'"):
        vmap(T.add, 1)(x, y).eval({x: V.T, y: U[:2].T})
