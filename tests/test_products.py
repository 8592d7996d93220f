"""einsum, tensordot and batched_dot, against NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lazyt.tensor as T
from lazyt import function
from lazyt.core.expr import Op, walk
from lazyt.tensor.einsum import einsum
from lazyt.tensor.products import batched_dot, tensordot

v, m, t = T.dvector("v"), T.dmatrix("m"), T.dtensor3("t")


def placeholders_and_values(shapes, dtype="float64"):
    rng = np.random.default_rng(0)
    values = [np.asarray(rng.normal(size=shape) * 3).astype(dtype) for shape in shapes]
    return [T.tensor(dtype, [size == 1 for size in shape]) for shape in shapes], values


def compare(cases, dtype="float64"):
    """Each case is our function, NumPy's, and the shapes of their operands. All go into one compiled function."""
    inputs, values, outputs, want = [], [], [], []
    for ours, theirs, shapes in cases.values():
        symbols, arrays = placeholders_and_values(shapes, dtype)
        inputs += symbols
        values += arrays
        outputs.append(ours(*symbols))
        want.append(theirs(*arrays))
    for name, got, expected in zip(cases, function(inputs, outputs)(*values), want, strict=True):
        assert_allclose(got, expected, rtol=1e-12, atol=1e-12, err_msg=str(name), strict=True)


def einsum_cases(shapes):
    return {s: (lambda *x, s=s: einsum(s, *x), lambda *x, s=s: np.einsum(s, *x), shapes[s]) for s in shapes}


SUBSCRIPTS = {
    "one operand": {
        "ij": [(2, 3)],
        "bA": [(2, 3)],
        "ijk->ki": [(2, 3, 4)],
        "ii": [(3, 3)],
        "ijiji->ji": [(2, 3, 2, 3, 2)],
        "i...i->...i": [(3, 2, 3)],
        "ii->i": [(1, 1)],
    },
    "two operands": {
        "i,i": [(5,), (5,)],
        "i,j->ji": [(2,), (3,)],
        ",ij": [(), (2, 3)],
        "ij, kj -> ik": [(2, 5), (3, 5)],
        "bij,bj->ib": [(2, 3, 4), (2, 4)],
        "aijb,jcid->dbca": [(2, 3, 4, 2), (4, 3, 3, 2)],
        "ijx,jky->ik": [(2, 3, 2), (3, 4, 2)],
        "ij,jk": [(2, 0), (0, 3)],
    },
    "broadcasting": {
        "...ij,...jk": [(2, 1, 3, 4), (3, 4, 2)],
        "i...,i...->...": [(3, 2), (3, 4, 1)],
        "ij,jk->ik": [(1, 1), (3, 2)],
    },
    "many operands": {
        "ij,jk,k": [(2, 3), (3, 4), (4,)],
        "bi,ijk,bj->bk": [(2, 3), (3, 4, 2), (2, 4)],
        "i,i,ii,i->": [(3,), (3,), (3, 3), (3,)],
    },
}


@pytest.mark.parametrize("group", SUBSCRIPTS)
def test_einsum(device, group):
    compare(einsum_cases(SUBSCRIPTS[group]))


@pytest.mark.parametrize("dtype", ["bool", "int8"])
def test_einsum_keeps_narrow_dtypes(device, dtype):
    compare(einsum_cases({"ij,jk": [(2, 9), (9, 3)], "ij->i": [(2, 9)]}), dtype)


def test_einsum_promotes_before_it_sums(device):
    small = T.bvector("small")
    assert function([small, v], einsum("i,j->j", small, v))([100, 100], [0.5]).tolist() == [100]


def test_einsum_takes_lists_of_labels(device):
    def both(build):
        return lambda *x: build(einsum, *x), lambda *x: build(np.einsum, *x), [(2, 3, 4), (4, 2)]

    implicit = both(lambda f, a, b: f(a, [..., 30, 1], b, [1, 0]))
    compare({"implicit": implicit, "explicit": both(lambda f, a, b: f(a, [0, 1, 2], b, [2, 0], [1, 0]))})


def test_einsum_makes_no_large_intermediate():
    assert max(node.ndim for node in walk([einsum("ij,kl,jk,lm->im", m, m, m, m)])) == 2
    products = [node for node in walk([einsum("ij,jk,k->i", m, m, v)]) if node.op is Op.MATMUL]
    assert [any(node.broadcastable) for node in products] == [True, True]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [("iji,jk,k->i", [(3, 2, 3), (2, 4), (4,)]), ("...aij,...jib->...ba", [(2, 2, 3, 2), (1, 2, 3, 4)])],
)
def test_einsum_gradients(device, subscripts, shapes):
    inputs, values = placeholders_and_values(shapes)
    leaves = [torch.tensor(value, requires_grad=True) for value in values]
    want = torch.autograd.grad((torch.einsum(subscripts, *leaves) ** 2).sum(), leaves)
    gradients = T.grad((einsum(subscripts, *inputs) ** 2).sum(), inputs)
    for got, expected in zip(function(inputs, gradients)(*values), want, strict=True):
        assert_allclose(got, expected.numpy(), rtol=1e-11, strict=True)


def test_tensordot(device):
    def case(axes, *shapes):
        return lambda a, b: tensordot(a, b, axes), lambda a, b: np.tensordot(a, b, axes), shapes

    cases = [case(0, (2,), (3, 1)), case(1, (2, 3, 4), (4,)), case(2, (2, 3, 4), (3, 4, 1, 2)), case(1, (2, 1), (1, 3))]
    cases += [case((0, -1), (2, 3), (4, 2)), case([[2, 0], [0, 1]], (2, 3, 4), (4, 2))]
    compare(dict(enumerate(cases)))


def test_batched_dot(device):
    def one_by_one(a, b):
        return np.stack(list(map(np.dot, a, b)))

    pairs = [[(2, 3, 4), (2, 4, 5)], [(2, 3), (2, 3)], [(2, 3), (2, 3, 4)], [(2,), (2, 3)], [(2, 3, 4), (2, 2, 4, 3)]]
    compare({str(shapes): (batched_dot, one_by_one, shapes) for shapes in pairs})


def test_gradients_of_tensordot_and_batched_dot(device):
    (a, b), (a0, b0) = placeholders_and_values([(2, 3, 4), (2, 4, 3)], "float64")
    cost = tensordot(a, b, [[0, 1, 2], [0, 2, 1]]) + batched_dot(a, b).sum()
    by_a, by_b = function([a, b], T.grad(cost, [a, b]))(a0, b0)
    assert_allclose(by_a, b0.swapaxes(1, 2) + b0.sum(2)[:, None, :], rtol=1e-12)
    assert_allclose(by_b, a0.swapaxes(1, 2) + a0.sum(1)[:, :, None], rtol=1e-12)


@pytest.mark.parametrize(
    ("output", "shapes"),
    [
        (einsum("ii", m), [(2, 3), (1, 1, 1)]),
        (einsum("ii->i", m), [(3, 2), (1, 1, 1)]),
        (einsum("ij,ijk", m, t), [(2, 3), (3, 2, 4)]),
        (tensordot(m, t), [(2, 3), (3, 2, 4)]),
        (tensordot(m, t, 1), [(2, 3), (2, 2, 4)]),
        (batched_dot(m, t), [(2, 3), (4, 3, 2)]),
    ],
)
def test_sizes_that_differ_are_an_error(device, output, shapes):
    with pytest.raises(ValueError, match="'m'"):
        function([m, t], output, on_unused_input="ignore")(*map(np.ones, shapes))


def test_a_constant_operand_may_be_a_list(device):
    assert_array_equal(function([v], einsum("ij,j", [[1, 2], [3, 4]], v))([1, 10]), [21, 43])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: einsum("ij,j", m), ValueError, "2 operands, but 1"),
        (lambda: einsum("ijk", m), ValueError, "'ijk' does not fit 'm'"),
        (lambda: einsum("i", m), ValueError, "'i' does not fit 'm'"),
        (lambda: einsum("i1", m), ValueError, "'i1' must be letters"),
        (lambda: einsum("...i...", m), ValueError, "at most one"),
        (lambda: einsum("ij->i->j", m), ValueError, "must be letters"),
        (lambda: einsum("ij->k", m), ValueError, "'k' is in no operand"),
        (lambda: einsum("ij->ii", m), ValueError, "repeats 'i'"),
        (lambda: einsum("...j->j", m), ValueError, "output needs a '...'"),
        (lambda: einsum(m, [0, 52]), ValueError, "from 0 to 51"),
        (lambda: einsum(m, m), TypeError, "string first"),
        (lambda: tensordot(m, v), ValueError, "2 axes.*'v' has 1"),
        (lambda: tensordot(m, t, [[0, 1], [0]]), ValueError, "cannot pair.*'m'.*'t'"),
        (lambda: tensordot(m, t, [0, 1, 2]), TypeError, "pair"),
        (lambda: batched_dot(m, T.dscalar("a")), TypeError, "'a' is a scalar"),
    ],
)
def test_bad_subscripts_and_axes(build, error, message):
    with pytest.raises(error, match=message):
        build()
