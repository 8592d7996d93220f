"""Elementwise operations against references of higher precision, over their whole range and at special values."""

import itertools
import math
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from property.vector_units import host_has_avx2

import lazyt.tensor as T
from lazyt import function
from lazyt.core.expr import Op, walk
from lazyt.core.scalar_ops import OPS, Typing, apply, polygamma_name, polygamma_order

FLOATS = ("float32", "float64")
MOST_ULPS = 4
inf, nan = math.inf, math.nan


def wide(x):
    """The extended precision of x86 and the quadruple of ARM Linux both have digits and range to spare."""
    if np.finfo(np.longdouble).nmant <= np.finfo(np.float64).nmant:
        pytest.skip("the references need a long double that is wider than float64")
    return np.asarray(x, np.longdouble)


def precise(function):
    """An mpmath function of one float, on arrays and to the precision of a long double."""

    def one(x):
        with mpmath.workprec(128):
            return np.longdouble(mpmath.nstr(mpmath.mpf(function(mpmath.mpf(float(x)))), 25))

    return lambda values: wide([nan if math.isnan(x) else one(x) for x in values])


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny / 3, limits.tiny, limits.eps, 0.5, 1, 2, 3, limits.max, inf]
    return np.array([nan, *sizes, *np.negative(sizes)], dtype)


def samples(dtype, count):
    """Every magnitude, ordinary ones most; and both sides of the places where a result or a method changes."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    largest, least = math.log(limits.max), math.log(limits.smallest_subnormal)
    edges = [largest, largest + math.log(2), -least, math.log(2) - least, -math.log(limits.tiny), limits.maxexp]
    edges += [-least / math.log(2), 0.53, 1, math.sqrt(0.5), math.sqrt(2), 1.5 * 2**12, 1.5 * 2**22, 1 / limits.eps]
    edges = np.array(edges, dtype)
    sizes = [
        *(edges, np.nextafter(edges, inf), np.nextafter(edges, 0)),
        np.exp(rng.uniform(least, largest, count)),
        np.exp(rng.uniform(-20, 20, count)),
        1 + np.exp(rng.uniform(math.log(limits.eps), 0, count)) * rng.choice([-1, 1], count),
        np.rint(np.exp(rng.uniform(0, 18, count))) * (math.pi / 2),
        *(rng.uniform(0, top, count) for top in (1, 4, 30, -least)),
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([special_values(dtype), sizes, -sizes])


def ulps(got, want):
    """Errors in units of the last place. An infinity, NaN or sign of zero that is wrong counts as infinite."""
    with np.errstate(all="ignore"):
        rounded = want.astype(got.dtype)
        spacing = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max / 1.5).astype(got.dtype))
        errors = np.nan_to_num(abs(got - want) / spacing, nan=inf, posinf=inf)
    errors = np.where(np.isfinite(rounded), errors, np.where(got == rounded, 0, inf))
    errors = np.where(np.isnan(want), np.where(np.isnan(got), 0, inf), errors)
    return np.where((want == 0) & (got == 0) & (np.signbit(got) != np.signbit(want)), inf, errors)


def computed(names, *values):
    """Each operation on the same arrays, from one function."""
    inputs = [T.vector(dtype=value.dtype) for value in values]
    return dict(zip(names, function(inputs, [apply(name, *inputs) for name in names])(*values)))


def assert_accurate(references, *values, conditions=None):
    """Where a function magnifies the relative error of its argument by `conditions`, the limit grows with it."""
    failures = {}
    for name, got in computed(references, *values).items():
        with np.errstate(all="ignore"):
            want = references[name](*map(wide, values))
            magnified = np.fmax(1, abs(conditions[name](want, *map(wide, values)))) if name in (conditions or ()) else 1
            errors = ulps(got, want) / np.where(np.isfinite(magnified), magnified, 1)
        assert got.dtype == values[0].dtype, name
        if errors[worst := errors.argmax()] > MOST_ULPS:
            failures[name] = f"{errors[worst]:.1f} ulp at {[x[worst] for x in values]}: {got[worst]}, not {want[worst]}"
    assert not failures


def from_numpy(names):
    return {name: getattr(np, name) for name in names.split()}


def gammaln(x):
    return inf if mpmath.isinf(x) or mpmath.mp.isnpint(x) else mpmath.loggamma(x).real


def erfinv(x):
    """Newton's method from torch's value, since mpmath's own is slow."""
    y = mpmath.mpf(torch.tensor(float(x), dtype=torch.float64).erfinv().item())
    if not abs(x) < 1:
        return y
    return y + (x - mpmath.erf(y)) * mpmath.exp(y * y) * mpmath.sqrt(mpmath.pi) / 2


def polygamma(order, x):
    """Reflected below 0, where mpmath would take -x steps."""
    if mpmath.isinf(x):
        return nan if x < 0 else 0 if order else inf
    if mpmath.mp.isnpint(x):
        return inf if order % 2 else nan
    if x > 0:
        return mpmath.psi(order, x)
    periodic = mpmath.psi(order, x - mpmath.floor(x)) - (-1) ** order * mpmath.psi(order, mpmath.ceil(x) - x)
    return periodic + (-1) ** order * mpmath.psi(order, 1 - x)


def with_sign_of(x, result):
    """mpmath has no negative zero."""
    return np.copysign(result, x)


UNARY = from_numpy(
    "negative absolute floor ceil trunc rint sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh arccosh arctanh"
) | {
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
}
SPECIAL = {
    "erf": lambda x: with_sign_of(x, precise(mpmath.erf)(np.clip(x, -30, 30))),
    "erfc": lambda x: precise(mpmath.erfc)(np.clip(x, -30, 30)),
    "erfinv": lambda x: with_sign_of(x, precise(erfinv)(x)),
    "gammaln": precise(gammaln),
}
BINARY = from_numpy("add subtract multiply divide remainder fmod power arctan2 hypot logaddexp floor_divide")
EXACT = from_numpy("maximum minimum equal not_equal less less_equal")
ON_BITS = from_numpy("copysign nextafter")


def test_every_float_operation_has_a_reference():
    on_floats = {name for name, op in OPS.items() if op.typing not in (Typing.BITWISE, Typing.SHIFT)}
    others = on_floats - {*UNARY, *SPECIAL, *BINARY, *EXACT, *ON_BITS, "where", "cast"}
    assert all(polygamma_order(name) is not None for name in others)


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions(device, dtype):
    assert_accurate(UNARY, samples(dtype, 500))


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_functions(device, dtype):
    assert_accurate(SPECIAL, samples(dtype, 40))


def logaddexp_condition(z, x, y):
    return (abs(x) * np.exp(x - z) + abs(y) * np.exp(y - z)) / z


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_floats(device, dtype):
    pairs = np.array(list(itertools.product(special_values(dtype), repeat=2)))
    values = samples(dtype, 250)
    x, y = np.concatenate([pairs.T, [values, np.random.default_rng(1).permutation(values)]], axis=1)
    assert_accurate(BINARY, x, y, conditions={"logaddexp": logaddexp_condition})
    for name, got in computed(EXACT, x, y).items():
        assert_array_equal(got, EXACT[name](x, y), name, strict=True)
    for name, got in computed(ON_BITS, x, y).items():
        with np.errstate(all="ignore"):
            assert ulps(got, wide(ON_BITS[name](x, y))).max() == 0, name


@pytest.mark.parametrize("dtype", FLOATS)
def test_sign_operations_reach_the_sign_of_nan(device, dtype):
    values = np.append(special_values(dtype), -nan).astype(dtype)
    for name, got in computed(["negative", "absolute"], values).items():
        assert_array_equal(np.signbit(got), np.signbit(UNARY[name](values)), name)


@pytest.mark.skipif(not host_has_avx2(), reason="needs a processor with AVX2")
def test_code_for_avx2_is_as_accurate():
    chosen = "elementary_functions or special_functions or two_floats or rounded_once"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "--avx2", "--devices=cpu", "-k", chosen]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def polygamma_reference(order):
    def reference(x):
        result = precise(lambda v: polygamma(order, v))(x)
        at_zero, at_infinity = (-1 / x) ** (order + 1), (-1) ** (order + 1) * 0.0
        return np.where(x == 0, at_zero, np.where((x == inf) & (order > 0), at_infinity, result))

    return reference


def polygamma_condition(order):
    """Right of -1/2 the limit is plain for the two orders that are well conditioned there, even at psi's root."""

    def condition(z, x):
        slope = OPS[polygamma_name(order + 1)].numpy(x.astype("float64"))
        return np.where(x > 0, order or 1, x * slope / z)

    return condition


@pytest.mark.parametrize("dtype", FLOATS)
def test_polygamma(device, dtype):
    orders = {polygamma_name(order): order for order in (0, 1, 2, 5)}
    near_root = 1.4616321449683623 + np.array([0, 1e-15, -1e-12, 1e-7, -1e-3])
    x = np.concatenate([samples(dtype, 6), near_root, [-1.5, -2.5, -7.25, -1000.5]]).astype(dtype)
    references = {name: polygamma_reference(order) for name, order in orders.items()}
    assert_accurate(references, x, conditions={name: polygamma_condition(order) for name, order in orders.items()})


def test_polygamma_of_high_order_does_not_underflow_early(device):
    x = np.array([1.5, 20, 100, 3000, -2.25])
    (got,) = computed([polygamma_name(100)], x).values()
    assert_allclose(got, polygamma_reference(100)(wide(x)), rtol=1e-13)


def test_folded_constants_agree_with_kernels(device):
    names = ["gammaln", "erfinv", *map(polygamma_name, range(3))]
    x = np.array([0.0, -0.0, 0.3, -0.3, 1, -1, 2.5, -2.5, -4e15 + 0.5, 1e30, inf, -inf, nan])
    for name, got in computed(names, x).items():
        folded = function([], [apply(name, T.constant(value)) for value in x])()
        assert_allclose(folded, got, rtol=1e-13, err_msg=name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_huge_angle_does_not_change_its_neighbours(device, dtype):
    angles = np.linspace(-50, 50, 100, dtype=dtype)
    mixed = np.where(np.arange(100) % 7, angles, 1e20).astype(dtype)
    x, a = T.vector(dtype=dtype), T.scalar(dtype=dtype)
    f, alone = function([x], [T.sin(x), T.cos(x)]), function([a], [T.sin(a), T.cos(a)])
    assert_array_equal(np.array(f(mixed))[:, mixed == angles], np.array(f(angles))[:, mixed == angles])
    assert_array_equal(np.transpose([alone(angle) for angle in mixed[:3]]), np.array(f(mixed))[:, :3])


def extremes(dtype):
    limits = np.iinfo(dtype)
    numbers = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 7, limits.bits - 1, limits.bits, limits.max]
    return np.array([number for number in numbers if number >= limits.min], dtype)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint16", "uint64"])
def test_integers_at_their_extremes(device, dtype):
    unary = ["negative", "absolute", "sign", "invert", "floor", "ceil", "trunc", "rint"]
    binary = [*EXACT, "add", "subtract", "multiply", "floor_divide", "remainder", "fmod"]
    binary += ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]

    def operations(call, x, y):
        results = {name: call(name, x) for name in unary} | {name: call(name, x, y) for name in binary}
        return results | {"power": call("power", x, call("maximum", y, 0))}  # NumPy refuses negative exponents

    values = np.array(list(itertools.product(extremes(dtype), repeat=2))).T
    inputs = [T.vector(dtype=dtype), T.vector(dtype=dtype)]
    with np.errstate(all="ignore"):
        want = operations(lambda name, *operands: OPS[name].numpy(*operands), *values)
    for name, got in zip(want, function(inputs, list(operations(apply, *inputs).values()))(*values)):
        assert_array_equal(got, want[name], name, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint64"])
def test_signs_cancel_only_where_wrapping_allows(cpu, dtype):
    def expressions(x, y):
        return [abs(-x), -(-x), x + -y, x - -y, -x * -y]  # noqa: B002

    values = np.array(list(itertools.product(extremes(dtype), repeat=2))).T
    inputs = [T.vector(dtype=dtype), T.vector(dtype=dtype)]
    assert_array_equal(function(inputs, expressions(*inputs))(*values), expressions(*values))


@pytest.mark.parametrize("source", ["int8", "uint32", "int64", "uint64"])
def test_casts_of_integers_at_their_extremes(device, source):
    values, x = extremes(source), T.vector(dtype=source)
    targets = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", *FLOATS]
    for target, got in zip(targets, function([x], [x.astype(target) for target in targets])(values)):
        with np.errstate(over="ignore"):
            assert_array_equal(got, values.astype(target), strict=True)


def test_float64_is_rounded_once_on_its_way_to_float16(device):
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float64")
    ties = (halves + np.append(halves[1:], 2.0**16)) / 2
    sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, inf), special_values("float64")])
    values, x = np.concatenate([sizes, -sizes]), T.dvector("x")
    with np.errstate(over="ignore"):
        assert ulps(function([x], x.astype("float16"))(values), wide(values.astype("float16"))).max() == 0


def test_where_and_casts_keep_special_values(device):
    values = special_values("float64")
    x = T.dvector("x")
    narrow, truth, chosen = function([x], [x.astype("float32"), x.astype("bool"), T.where(x < 1, x, -x)])(values)
    assert ulps(narrow, wide(values)).max() <= 0.5
    assert_array_equal(truth, values.astype(bool))
    assert ulps(chosen, wide(np.where(values < 1, values, -values))).max() == 0


def test_gammaln_and_erfinv_have_derivatives_of_any_order(device):
    points, x = [0.3, -0.8, 0.95], T.dvector("x")
    derivatives, want = [], []
    for value, reference in [(T.gammaln(x), gammaln), (T.erfinv(x), mpmath.erfinv)]:
        for order in range(1, 4):
            derivatives.append(value := T.grad(value.sum(), x))
            want.append([float(mpmath.diff(reference, point, order)) for point in points])
    assert_allclose(function([x], derivatives)(points), want, rtol=1e-13)


def test_logaddexp_has_a_finite_gradient(device):
    x, y = T.dvectors("x", "y")
    by_x, by_y = T.grad(T.logaddexp(x, y).sum(), [x, y])
    f = function([x, y], [by_x, by_y, T.grad(by_x.sum(), x)])
    got = f([1e300, -inf, -inf, inf, inf, 2, math.log(3)], [-1e300, 1, -inf, inf, 0, 2, 0])
    want = [[1, 0, 0.5, 0.5, 1, 0.5, 0.75], [0, 1, 0.5, 0.5, 0, 0.5, 0.25], [0, 0, 0, 0, 0, 0.25, 0.1875]]
    assert_allclose(got, want, rtol=1e-15)


def test_a_constant_power_has_a_plain_gradient(device):
    x = T.dvector("x")
    exponents = [0, 1, 2, 3, T.constant(2), T.constant(np.float32(2.5)), T.cast(2.5, "int32")]
    gradients = [T.grad((x**exponent).sum(), x) for exponent in exponents]
    assert not {"where", "equal"} & {node.attr for node in walk(gradients) if node.op is Op.ELEMENTWISE}
    assert function([x], gradients)([0, 4])[0].tolist() == [0, 0]
    assert_allclose(function([x], gradients[1:])([0, 4]), [[1, 1], [0, 8], [0, 48], [0, 8], [0, 20], [0, 8]])


def test_special_functions_follow_the_type_rule_of_exp():
    functions = [T.erfinv, T.gammaln, T.psi, T.digamma, lambda v: T.polygamma(2, v), lambda v: T.logaddexp(v, 1)]
    for x in (T.fvector(), T.dmatrix(), T.ivector()):
        assert [f(x).type for f in functions] == [T.exp(x).type] * len(functions)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: T.ivector("n") << T.fvector("x"), TypeError, "'x' is float32"),
        (lambda: T.ivector("n") & 0.5, TypeError, "0.5 is a float"),
        (lambda: T.lvector("n") | T.vector("u", dtype="uint64"), TypeError, "'n' is int64 and 'u' is uint64"),
        (lambda: -T.vector("mask", dtype="bool"), TypeError, "'mask' is bool"),
        (lambda: T.polygamma(T.iscalar("n"), 1.0), TypeError, "order.*'n'"),
        (lambda: T.polygamma(-1, 1.0), ValueError, "order.*-1"),
    ],
)
def test_errors_name_the_operand(build, error, message):
    with pytest.raises(error, match=message):
        build()
