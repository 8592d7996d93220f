"""`T.grad`, against torch's autograd in float64 and against values worked out by hand."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt import function, scan, until

x, y, a = T.dvector("x"), T.dvector("y"), T.dscalar("a")


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def compare(ours, theirs, values):
    """Each output goes through sin into the cost, so that every element has a cotangent of its own."""
    inputs = [T.tensor("float64", [False] * np.ndim(value)) for value in values]
    leaves = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]
    cost = sum(T.sin(out).sum() for out in ours(*inputs))
    want = torch.autograd.grad(sum(torch.sin(out).sum() for out in theirs(*leaves)), leaves)
    for got, expected in zip(function(inputs, T.grad(cost, inputs))(*values), want, strict=True):
        assert_allclose(got, expected.numpy(), rtol=1e-10, atol=1e-13, strict=True)


def lists(results):
    return [result.tolist() for result in results]


def test_unary_operations(device):
    names = "negative abs sqrt sigmoid erf erfc exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"
    names += " sinh cosh tanh arcsinh arctanh square reciprocal deg2rad rad2deg"
    cases = {name: (getattr(T, name), getattr(torch, name)) for name in names.split()}
    cases["arccosh"] = (lambda v: T.arccosh(v + 1), lambda v: torch.arccosh(v + 1))
    cases["softplus"] = (T.softplus, torch.nn.functional.softplus)
    cases |= {f"power {p}": (lambda v, p=p: v**p,) * 2 for p in (0, 1, 2, 3, -1, 0.5, -2.5)}
    leaf = torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64, requires_grad=True)
    results = function([x], [T.grad(ours(x).sum(), x) for ours, _ in cases.values()])(leaf.tolist())
    for got, (name, (_, theirs)) in zip(results, cases.items()):
        assert_allclose(got, torch.autograd.grad(theirs(leaf).sum(), leaf)[0], rtol=1e-13, err_msg=name)


def test_binary_operations(device):
    names = ["add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "arctan2", "hypot", "remainder"]
    names += ["fmod"]
    values = [0.3, 2.5, 7.1], [1.7, -0.7, 2.0]
    leaves = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]
    results = function([x, y], [g for name in names for g in T.grad(getattr(T, name)(x, y).sum(), [x, y])])(*values)
    for name, by_x, by_y in zip(names, results[::2], results[1::2]):
        want = torch.stack(torch.autograd.grad(getattr(torch, name)(*leaves).sum(), leaves))
        assert_allclose([by_x, by_y], want, rtol=1e-13, err_msg=name)


rows, columns = [2, 0, 2, -1], [1, 1, 1, 0]
OPERATIONS = {
    "broadcast": (lambda m, v, s: [m * v + s, v[:, None] / (2 + s * s)], None, [(3, 4), (4,), ()]),
    "sums": (lambda t: [t.sum((0, 2)), t.mean(1), t.prod(-1)], None, [(2, 3, 4)]),
    "spread": (
        lambda m: [m.var(0), m.std(1, ddof=1)],
        lambda m: [m.var(0, correction=0), m.std(1, correction=1)],
        [(3, 4)],
    ),
    "extremes": (
        lambda m: [m.max(0), m - m.min(1, keepdims=True), T.softmax(m)],
        lambda m: [m.amax(0), m - m.amin(1, keepdim=True), m.softmax(-1)],
        [(3, 4)],
    ),
    "products": (lambda m, v: [m @ v, v @ m.T, v @ v, m.T @ m], None, [(3, 4), (4,)]),
    "batched": (lambda t, u, m: [t @ u, m @ u], None, [(2, 3, 4), (2, 4, 2), (3, 4)]),
    "dot": (lambda t, u: [T.dot(t, u)], lambda t, u: [torch.einsum("abk,ckd->abcd", t, u)], [(2, 3, 4), (2, 4, 3)]),
    "views": (
        lambda t: [t.dimshuffle(2, 0, 1).reshape((6, -1))[1:, ::-2], T.alloc(t[0, 0], 2, 4)],
        lambda t: [t.permute(2, 0, 1).reshape(6, -1)[1:].flip(1)[:, ::2], t[0, 0].expand(2, 4)],
        [(2, 3, 4)],
    ),
    "joins": (
        lambda m, v: [T.concatenate([m, 2 * v[None], m])[1:5], T.stack([v, m[0]], 1)[1:]],
        lambda m, v: [torch.cat([m, 2 * v[None], m])[1:5], torch.stack([v, m[0]], 1)[1:]],
        [(3, 4), (4,)],
    ),
    "gathers": (lambda m: [m[rows], m[rows, columns], m[1:, columns]], None, [(3, 4)]),
    "writes": (
        lambda m, v: [T.set_subtensor(m[1], v), T.inc_subtensor(m[[2, 2]], v)],
        lambda m, v: [torch.stack([m[0], v, m[2]]), torch.stack([m[0], m[1], m[2] + 2 * v])],
        [(3, 4), (4,)],
    ),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_array_operations(device, name):
    ours, theirs, shapes = OPERATIONS[name]
    compare(ours, theirs or ours, normal(*shapes))


def test_kinks_and_flat_operations(device):
    cases = [
        (abs(x), [-1, 0, 1]),
        (T.maximum(x, 0), [0, 1, 1]),
        (T.maximum(0, x), [0, 0, 1]),
        (T.minimum(x, 0), [1, 1, 0]),
        (T.clip(x, -1, 0), [1, 1, 0]),
        (T.switch(x > 0, x, 0), [0, 0, 1]),
        (x**0, [0, 0, 0]),
        (x**2.0, [-2, 0, 8]),
        *((flat, [0, 0, 0]) for flat in (T.floor(x), T.ceil(x), T.round(x), T.sgn(x), x // 2, x > 0, x.argmax())),
        (T.cast(x, "int32") * 1.5, [0, 0, 0]),
    ]
    results = function([x], [T.grad(out.sum(), x) for out, _ in cases])([-1, 0, 4])
    assert lists(results) == [want for _, want in cases]


def test_power_at_a_zero_base(device):
    assert lists(function([x, y], T.grad((x**y).sum(), [x, y]))([0, 0], [1, 2])) == [[1, 0], [0, 0]]


def test_ties_share_evenly(device):
    results = function([x], [T.grad(x.max(), x), T.grad(x.min(), x)])([3, 1, 3, 2])
    assert lists(results) == [[0.5, 0, 0.5, 0], [0, 1, 0, 0]]


def test_product_with_zeros(device):
    f = function([x], T.grad(x.prod(), x))
    assert lists(map(f, [[2, 0, 3], [0, 0, 3], [2, 4, 3]])) == [[0, 6, 0], [0, 0, 0], [12, 6, 8]]


def test_overwritten_values_get_no_gradient(device):
    cost = (T.set_subtensor(x[[0, 2, 0]], y) * [1, 2, 3]).sum()
    assert lists(function([x, y], T.grad(cost, [x, y]))([1, 1, 1], [1, 1, 1])) == [[0, 2, 0], [0, 3, 1]]


def test_unselected_branch_adds_exactly_zero(device):
    root = T.sqrt(x)
    cases = [
        (T.switch(x > 0, root, 0), [0, 0, 0.25]),
        (T.switch(x <= 0, x, T.log(x) * 2 + 1 / x), [1, 1, 0.4375]),
        (T.switch(x[::-1] > 0, root[::-1], 0), [0, 0, 0.25]),
        (T.switch(x[:, None] > 0, root[:, None], 0), [0, 0, 0.25]),
        (T.switch(x > 0, root, 0) + T.switch(x > 1, root * root, 0), [0, 0, 1.25]),
        (T.switch(x > -5, T.switch(x > 0, root, 0), root), [0, 0, 0.25]),
    ]
    results = function([x], [T.grad(out.sum(), x) for out, _ in cases])([-1, 0, 4])
    assert lists(results) == [want for _, want in cases]


def test_unselected_branch_spares_a_broadcast_parameter(device):
    cost = T.switch(x > 0, a * T.sqrt(x), 0).sum()
    assert function([x, a], T.grad(cost, a), on_unused_input="ignore")([-1, 4, 9], 2) == 5


def test_selected_branch_keeps_its_nan(device):
    assert_array_equal(function([x], T.grad(T.switch(x < 1, T.sqrt(x), 0).sum(), x))([-1, 0, 4]), [np.nan, np.inf, 0])


def test_gradient_dtypes(device):
    v, n = T.fvector(), T.ivector()
    by_v, by_x, by_n = function([v, x, n], T.grad((v * x * n).sum(), [v, x, n]))([2], [0.25], [3])
    assert_array_equal(by_v, np.float32([0.75]), strict=True)
    assert_array_equal(by_x, np.float64([6]), strict=True)
    assert by_n.tolist() == [0.5]


def test_gradient_has_the_type_of_its_variable():
    row, m = T.frow(), T.dmatrix()
    assert T.grad((row * m).sum(), row).type == row.type


def test_grad_returns_the_container_it_was_given():
    assert [type(T.grad(a * a, wrt)) for wrt in ([a], (a,))] == [list, tuple]
    assert isinstance(T.grad(a * a, a), lazyt.Variable)


def test_an_input_of_the_cost_is_not_unused_in_its_gradient(device):
    """As in Theano, the inputs that compile a cost also compile its gradient."""
    b = T.dscalar("b")
    assert function([a], T.grad(3 * a, a))(5) == 3
    assert function([a, b], T.grad(a * b, a))(5, 7) == 7


def test_intermediates_and_constants(device):
    square, twin = a * a, a * a
    outputs = [
        T.grad(square * a, square),
        T.grad(square * twin, square),
        T.grad(square * a, a, consider_constant=[square]),
        T.grad(square, a, consider_constant=[a]),
        T.grad(a, a),
        *T.grad(square * a, [a, square, a]),
        T.grad(T.grad(T.grad(a**4, a), a), a),
    ]
    assert lists(function([a], outputs)(3)) == [3, 9, 9, 6, 1, 27, 3, 27, 72]


@pytest.mark.parametrize("cost", [y.sum(), x.shape[0] * a, T.ones_like(x).sum()], ids=["unrelated", "shape", "like"])
def test_disconnected_inputs_raise(cost):
    with pytest.raises(lazyt.DisconnectedInputError, match="'x'"):
        T.grad(cost, x)


def test_disconnected_inputs_on_request(device):
    with pytest.raises(lazyt.DisconnectedInputError):
        T.grad((x * 2).sum(), x * 2)
    with pytest.warns(UserWarning, match="'x'") as caught:
        T.grad(a, x, disconnected_inputs="warn")
    assert caught[0].filename == __file__
    assert function([x], T.grad(a, x, disconnected_inputs="ignore"))([5, 6]).tolist() == [0, 0]


def test_recurrent_layer(device):
    def theirs(xs, h, w):
        return [h := torch.tanh(v + h @ w) for v in xs]

    compare(
        lambda xs, h, w: [scan(lambda v, h: T.tanh(v + h @ w), xs, h)[0]], theirs, normal((4, 2, 3), (2, 3), (3, 3))
    )


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("taps", [[-1, -3], [-7, -1, -2]], ids=str)
def test_taps(device, taps, backwards):
    def step(before, after, *rest):
        return before * rest[0] * rest[-1] + after * rest[-2] / 2

    def ours(xs, start, w):
        state = {"initial": start, "taps": taps}
        return [scan(step, {"input": xs, "taps": [-1, 1]}, state, w, go_backwards=backwards)[0]]

    def theirs(xs, start, w):
        past = list(start[: -min(taps)])
        for t in range(len(xs) - 2)[:: -1 if backwards else 1]:
            past.append(step(xs[t], xs[t + 2], *[past[tap] for tap in taps], w))
        return past[-min(taps) :]

    compare(ours, theirs, normal((12, 2), (8, 2), (2,)))


def test_coupled_states_read_at_the_last_step(device):
    def theirs(v, p, q):
        for u in v:
            p, q = q * u, p + q.sum()
        return [p]

    def ours(v, p, q):
        return [scan(lambda u, p, q: (q * u, p + q.sum()), v, [p, q])[0][0][-1]]

    compare(ours, theirs, normal(4, 2, 2))


def test_nested_loops(device):
    def ours(m, h, w):
        return [scan(lambda row, h: scan(lambda v, g: T.tanh(g * w + v), row, h)[0][-1], m, h)[0]]

    def theirs(m, h, w):
        return [h := torch.tanh(h * w + v) for v in m.flatten()][2::3]

    compare(ours, theirs, normal((2, 3), (), ()))


def test_windows_and_prefixes(device):
    def ours(v, w):
        return scan(lambda i: [v[i : i + 3] * w, (v[: i + 1] ** 2).sum()], T.arange(v.shape[0] - 2))[0]

    def theirs(v, w):
        return [out for i in range(len(v) - 2) for out in (v[i : i + 3] * w, (v[: i + 1] ** 2).sum())]

    compare(ours, theirs, normal(6, 3))


def test_lookups_and_writes_in_a_step(device):
    def theirs(table, h):
        for i in rows:
            h = torch.where(torch.arange(3) == i % 3, table[i] @ h, h)
        return [h]

    def ours(table, h):
        return [scan(lambda i, h: T.set_subtensor(h[i], table[i] @ h), np.array(rows), h)[0][-1]]

    compare(ours, theirs, normal((3, 3), 3))


def test_until(device):
    out, _ = scan(lambda v, p: (p * v, until(p * v > 5)), x, a)
    f = function([x, a], T.grad(out[-1], [x, a]))
    assert lists(f([2, 4, 7, 9], 1)) == [[4, 2, 0, 0], 8]
    assert lists(f([6, np.nan, np.inf, 9], 1)) == [[1, 0, 0, 0], 6]
    assert lists(f([1, 1, 2, 1], 1)) == [[2, 2, 1, 2], 2]


def test_until_with_an_enormous_limit(device):
    out, _ = scan(lambda p: (p * a, until(p * a > 20)), outputs_info=a, n_steps=10**12)
    assert function([a], T.grad(out.sum(), a))(3) == 2 * 3 + 3 * 3**2


def test_inner_loop_whose_length_changes(device):
    out, _ = scan(lambda v: scan(lambda p: (p * v, until(p * v > 10)), None, v, n_steps=99)[0][-1], x)
    assert function([x], T.grad(out.sum(), x))([2, 3, 4]).tolist() == [4 * 2**3, 3 * 3**2, 2 * 4]


def test_sequence_that_outlasts_n_steps_and_zero_steps(device):
    k = T.lscalar()
    out, _ = scan(lambda v, h: 2 * h + v**2, x, a, n_steps=k)
    f = function([x, a, k], T.grad(out[-1], [x, a]), on_unused_input="ignore")
    assert lists(f([1, 2, 3], 1, 2)) == [[4, 4, 0], 4]
    assert lists(f([1, 2, 3], 1, 0)) == [[0, 0, 0], 1]


@pytest.mark.parametrize(
    ("steps", "read", "want"),
    [
        (-1, lambda h: h[-1], [[8, 4, 2, 1], 16, 49]),
        (9, T.sum, [[15, 7, 3, 1], 30, 72]),
        (2, lambda h: h[-1], [[0, 0, 2, 1], 0, 29]),
        (2, T.sum, [[0, 0, 3, 1], 0, 36]),
        (1, T.sum, [[0, 0, 0, 1], 0, 15]),
    ],
)
def test_truncated_gradient(device, steps, read, want):
    w = T.dscalar()
    out, _ = scan(lambda v, h: w * h + v, x, a, truncate_gradient=steps)
    assert lists(function([x, a, w], T.grad(read(out), [x, a, w]))([1, 1, 1, 1], 1, 2)) == want


def test_through_updates_and_past_integer_states(device):
    s = lazyt.shared(2.0)
    _, updates = scan(lambda v, n: (n + 1, {s: s * v * n}), x, 1)
    assert lists(function([x], T.grad(updates[s], [x, s]))([3, 5])) == [[20, 12], 30]


def test_unselected_branch_inside_a_step(device):
    out, _ = scan(lambda v, h: T.switch(v > 0, h * T.sqrt(v), h), x, a)
    assert lists(function([x, a], T.grad(out[-1], [x, a]))([-1, 4, 0], 3)) == [[0, 0.75, 0], 2]


def test_an_unused_output_does_not_poison_or_connect(device):
    (kept, _), _ = scan(lambda v: (v * v, T.sqrt(v) * a), x)
    assert function([x, a], T.grad(kept.sum(), x), on_unused_input="ignore")([-1, 0], 1).tolist() == [-2, 0]
    with pytest.raises(lazyt.DisconnectedInputError):
        T.grad(kept.sum(), a)


def test_third_derivative_through_scan(device):
    out = scan(lambda v: v * v, outputs_info=a, n_steps=4)[0][-1]
    assert function([a], T.grad(T.grad(T.grad(out, a), a), a))(1) == 16 * 15 * 14
