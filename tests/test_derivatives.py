"""The options of `grad`, and the expressions that change their own derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyt
import lazyt.tensor as T
from lazyt.gradient import (
    DisconnectedInputError,
    DisconnectedType,
    GradientError,
    NullTypeGradError,
    custom_gradient,
    disconnected_grad,
    grad_clip,
    grad_scale,
    undefined_grad,
    verify_grad,
    zero_grad,
)

V = np.array([0.5, -1.5, 2.0])


def symbols(points):
    return [T.tensor(np.asarray(x).dtype, [n == 1 for n in np.shape(x)]) for x in points]


def run(build, *points):
    inputs = symbols(points)
    return lazyt.function(inputs, build(*inputs), on_unused_input="ignore")(*points)


def assert_all_close(got, want, rtol=1e-10, atol=1e-12):
    for k, (x, y) in enumerate(zip(got, want, strict=True)):
        assert x.shape == np.shape(y), f"output {k}"
        assert_allclose(x, y, rtol, atol, err_msg=f"output {k}")


def check_derivatives(build, *points, second=True):
    """Both modes, and each over the gradient, against central differences in a random direction."""
    rng, inputs = np.random.default_rng(0), symbols(points)
    directions = [rng.normal(size=np.shape(x)) for x in points]
    built = build(*inputs)
    cost = sum(T.sin(y + k).sum() for k, y in enumerate(built if isinstance(built, list | tuple) else [built]))
    gradients = T.grad(cost, inputs)
    slope = sum((g * d).sum() for g, d in zip(gradients, directions))
    given = [T.constant(d, dtype="float64") for d in directions]
    outputs = [cost, slope, T.Rop(cost, inputs, given)]
    if second:
        by_reverse = sum((g * d).sum() for g, d in zip(T.grad(slope, inputs), directions))
        outputs += [by_reverse, T.Rop(slope, inputs, given)]
    f = lazyt.function(inputs, outputs)
    here, ahead, behind = (np.array(f(*(x + h * d for x, d in zip(points, directions)))) for h in (0, 1e-6, -1e-6))
    assert np.isfinite(here).all()
    assert_allclose(here[1:], np.repeat((ahead - behind)[:2] / 2e-6, 2)[: len(here) - 1], 1e-6, 1e-7)


def test_known_grads_and_consider_constant(device):
    def build(x):
        y = x * x
        z = 3 * y
        cost = (z * x).sum()
        return [
            T.grad(None, x, known_grads={y: x}),
            T.grad(cost, x, known_grads={y: np.ones(3)}),
            T.grad(None, x, known_grads={y: x, z: x}),
            T.grad(cost, x, known_grads={cost: 2.0}),
            T.grad(None, y, known_grads={y: x}),
            T.grad(cost, x, consider_constant=[y]),
            T.grad(cost, x, consider_constant=[x]),
            *T.grad(cost, [y, z, cost]),
            T.Lop([y, z], x, [x, T.ones_like(x)]),
            T.Lop([y, y], x, [x, x]),
            T.Lop(z * x, x, V, consider_constant=[z]),
        ]

    want = [2 * V**2, 3 * V**2 + 2 * V, 2 * V**2, 18 * V**2, V, 3 * V**2, 9 * V**2, 3 * V, V, 1]
    assert_all_close(run(build, V), [*want, 2 * V**2 + 6 * V, 4 * V**2, 3 * V**3])


def test_known_grads_continue_a_gradient_through_a_loop(cpu):
    def build(x):
        h, _ = lazyt.scan(lambda v, h: T.tanh(h + v), x, x[0])
        cost = (h * h).sum() + h[-1]
        return [T.grad(cost, x), T.grad(None, x, known_grads={h: T.grad(cost, h)})]

    assert_allclose(*run(build, V))


def test_a_known_gradient_must_fit(cpu):
    x, g = T.dvector("x"), T.dvector("g")
    with pytest.raises(ValueError, match="must have 1 dimensions"):
        T.grad(None, x, known_grads={2 * x: 1.0})
    with pytest.raises(ValueError):
        lazyt.function([x, g], T.Lop(2 * x, x, g))(V, V[:2])
    assert_array_equal(lazyt.function([g], T.Lop(2 * x, x, g))(V), 2 * V)


def test_disconnected_inputs():
    x, other = T.dvector("x"), T.dvector("other")
    y = 2 * x
    with pytest.warns(UserWarning, match="other") as caught:
        assert T.grad(y.sum(), [x, other], disconnected_inputs="warn", return_disconnected="None")[1] is None
    assert caught[0].filename == __file__
    found = T.grad(y.sum(), other, disconnected_inputs="ignore", return_disconnected="Disconnected")
    assert isinstance(found.type, DisconnectedType)
    for attempt in [
        lambda: T.grad(y.sum(), x, consider_constant=[y]),
        lambda: T.grad(y.sum(), 2 * x),
        lambda: T.grad(disconnected_grad(x).sum(), x),
        lambda: T.grad(None, other, known_grads={y: x}),
        lambda: T.Lop(y, other, x),
        lambda: T.Rop(y, other, x),
        lambda: T.grad(custom_gradient(x * other, x, lambda g, *_: g).sum(), other),
        lambda: T.grad(lazyt.map(disconnected_grad, x)[0].sum(), x),
    ]:
        with pytest.raises(DisconnectedInputError):
            attempt()
    with pytest.raises(TypeError, match="scalar"):
        T.grad(y, x)
    with pytest.raises(ValueError, match="disconnected_inputs"):
        T.grad(y.sum(), x, disconnected_inputs="never")


def test_an_undefined_gradient_is_an_error_only_on_the_path(cpu):
    x, w = T.dvector("x"), T.dscalar("w")
    looped, _ = lazyt.map(lambda v: undefined_grad(v) * w, x)
    for y in [undefined_grad(x) * w, looped, lazyt.ifelse(w > 0, undefined_grad(x) * w, x)]:
        with pytest.raises(NullTypeGradError, match="x"):
            T.grad(y.sum(), x)
        with pytest.raises(NullTypeGradError):
            T.Rop(y, x, x)
        assert lazyt.function([x, w], T.grad(y.sum(), w))(V, 1.0) == V.sum()


def test_gradients_taken_inside_a_step(device):
    def build(x, w):
        scale = w * w

        def step(v, h):
            inner = h * v
            energy = inner**2 * scale
            return h - 0.1 * T.grad(energy, h), *T.grad(energy, [w, scale, inner])

        return lazyt.scan(step, x, [w, None, None, None])[0]

    states = 0.7 * np.cumprod([1, *(1 - 0.2 * V**2 * 0.49)])
    inner = states[:-1] * V
    assert_all_close(run(build, V, 0.7), [states[1:], inner**2 * 1.4, inner**2, 2 * inner * 0.49])


def test_a_gradient_for_what_a_step_computes_is_never_a_silent_zero(cpu):
    x, w, kept = T.dvector("x"), T.dscalar("w"), []

    def step(v):
        kept.extend([v * w, w * w])
        return kept[0] * kept[1]

    cost = lazyt.map(step, x)[0].sum()
    with pytest.raises(DisconnectedInputError):
        T.grad(cost, kept[0])
    assert_allclose(lazyt.function([x, w], T.grad(cost, kept[1]))(V, 2.0), 2 * V.sum())


def test_changed_gradients(device):
    def build(x, bound):
        changed = [zero_grad(x), disconnected_grad(x), grad_clip(x, -1, 1), grad_clip(x, -bound, bound)]
        changed += [grad_scale(x, -2), grad_scale(x, x), grad_scale(grad_clip(x, -1, 1), 4)]
        return [*(T.grad((y * x).sum(), x) for y in changed), sum(changed), T.grad(zero_grad(x).sum(), x)]

    want = [V, V, V + V.clip(-1, 1), V + V.clip(-0.25, 0.25), -V, V + V * V, V + (4 * V).clip(-1, 1), 7 * V, 0 * V]
    assert_all_close(run(build, V, 0.25), want)


def test_changed_gradients_keep_their_dtype():
    x = T.fvector()
    for y in [grad_clip(x, np.float64(-1), T.dscalar()), grad_scale(x, T.dscalar()), zero_grad(x)]:
        assert y.type == T.grad(y.sum(), x).type == x.type


@pytest.mark.parametrize("checkpoint", [None, 2])
def test_clipping_and_scaling_apply_at_each_step(cpu, checkpoint):
    def build(x, w):
        def last(step):
            return lazyt.scan(step, x, w, checkpoint=checkpoint)[0][-1]

        return [
            T.grad(last(lambda v, h: 3 * grad_clip(h, -4, 4) + v), x),
            T.grad(last(lambda v, h: grad_scale(h, 0.5) + v), x),
            T.grad(last(lambda v, h: disconnected_grad(h) + v), x),
            T.grad(last(lambda v, h: h + grad_clip(w, -1, 1) * v), w),
            T.grad(last(lambda v, h: h + grad_clip(2 * w, -1, 1) * v), w),
        ]

    assert_all_close(run(build, V, 1.0), [[4, 3, 1], [0.25, 0.5, 1], [0, 0, 1], 1.5, 2])


def softplus_by_rule(x):
    return custom_gradient(T.log1p(T.exp(disconnected_grad(x))), x, lambda g, y, x: g * (1 - T.exp(-y)))


def test_a_custom_gradient_serves_every_order_and_mode(cpu):
    def build(x, w):
        def product(v):
            return custom_gradient(disconnected_grad(v * w), [v, w], lambda g, y, a, b: [g * w, (g * v).sum()])

        looped, _ = lazyt.scan(lambda v, h: softplus_by_rule(product(h) + v), x, w)
        return [softplus_by_rule(x), product(x), looped]

    check_derivatives(build, V, 0.7)


def test_custom_gradients(device):
    def build(x, w):
        through = custom_gradient(T.round(x), x, lambda g, *_: g)
        counted = custom_gradient(x.sum() * w, [x, w], lambda g, y, x, w: [g * x * w, None])
        twice = custom_gradient(x * x, [x, x], lambda g, y, a, b: [g * b, g * a])
        captured, _ = lazyt.map(lambda v: custom_gradient(w, w, lambda g, *_: g * v), x)
        return [
            T.grad((through * x).sum(), x),
            *T.grad(counted, [x, w]),
            T.grad(twice.sum(), x),
            T.grad(captured.sum(), w),
            T.Rop(through, x, x),
        ]

    assert_all_close(run(build, V, 3.0), [V + V.round(), 3 * V, 0, 2 * V, V.sum(), V])


def test_a_custom_rule_is_checked(cpu):
    x = T.dvector("x")
    with pytest.raises(ValueError, match="2 gradients for 1 inputs"):
        custom_gradient(x, x, lambda g, *_: [g, g])
    with pytest.raises(ValueError, match="dimensions"):
        custom_gradient(x, x, lambda g, *_: g.sum())
    with pytest.raises(ValueError):
        lazyt.function([x], T.grad(custom_gradient(x, x, lambda g, *_: g[1:]).sum(), x))(V)


def test_a_custom_gradient_on_integers_is_not_a_silent_zero():
    x = T.dvector("x")
    with pytest.raises(TypeError, match="float"):
        custom_gradient(x > 0, x, lambda g, *_: g)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_verify_grad(cpu, dtype):
    points = [V.astype(dtype), np.array(0.7, dtype)]
    verify_grad(lambda x, w: T.tanh(x * w), points, rng=np.random.RandomState(0))
    for wrong in [lambda x, w: x * grad_scale(w, 1.2), lambda x, w: x * disconnected_grad(w)]:
        with pytest.raises(GradientError, match="input 1"):
            verify_grad(wrong, points)
    with pytest.raises(TypeError, match="float"):
        verify_grad(T.exp, [np.arange(3)])
