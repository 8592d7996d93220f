"""Formulas, lazy arrays, compiled functions and transforms, used on each other."""

import pickle

import numpy as np
import pytest
import torch

import lazyt
import lazyt.tensor as T
from lazyt import function, jit, scan, value_and_grad, vmap
from lazyt.lazy.array import LazyArray
from lazyt.tensor.shared_randomstreams import RandomStreams
from lazyt.tensor.signal.pool import pool_2d

pytestmark = pytest.mark.usefixtures("cpu")
x, k = T.fvector("x"), T.lscalar("k")


def test_the_sizes_of_a_formula_serve_theano_programs():
    zeros = pickle.loads(pickle.dumps(T.zeros((3, 4))))
    shape = zeros.shape
    assert [size.eval() for size in (shape[0], 2 * shape[0] - 1, shape[1:].prod(), zeros.size)] == [3, 5, 4, 12]
    assert (shape.eval().tolist(), (shape * 2).eval().tolist(), shape[k].eval({k: 1})) == ([3, 4], [6, 8], 4)


def test_the_sizes_of_a_formula_serve_numpy_programs():
    zeros = T.zeros((3, 4))
    assert (np.prod(zeros.shape), zeros.shape + (1,), len(zeros)) == (12, (3, 4, 1), 3)  # noqa: RUF005
    assert (np.ones(2, "float32") / zeros.size).dtype == "float32"


@pytest.mark.parametrize("data", [lambda: T.ones(2, "float32"), lambda: lazyt.asarray(np.ones(2, "float32"))])
def test_formulas_and_lazy_arrays_are_data(data):
    state = lazyt.shared(given := data(), borrow=True)
    assert function([x], x + state, updates={state: state * 3})(given).tolist() == [2, 2]
    assert (state.get_value().tolist(), given.tolist()) == ([3, 3], [1, 1])
    state.set_value(given)
    assert state.get_value().tolist() == [1, 1]
    value, gradient = value_and_grad(lambda v: (v * v).sum())(given)
    assert isinstance(gradient, LazyArray) and (float(value), gradient.tolist()) == (2, [2, 2])


def test_jit_of_a_formula_keeps_the_gradient_for_what_it_reads():
    for read in (lazyt.shared(np.ones(2, "float32")), x):
        cost = jit(lambda v, read=read: (v * read).sum())(T.arange(2))
        assert T.grad(cost, read).eval({x: [5, 5]}).tolist() == [0, 1]


def test_a_number_before_a_variable_stays_weak_under_jit():
    assert jit(lambda scale, v: scale * v)(2.0, x).dtype == "float32"


@pytest.mark.parametrize("convert", [lazyt.asarray, torch.tensor])
def test_a_step_can_index_any_array_among_its_non_sequences(convert):
    picked, _ = scan(lambda i, total, table: total + table[i], T.arange(2), T.zeros(()), convert([5.0, 6.0]))
    assert picked.eval().tolist() == [5, 11]


def test_pooling_a_lazy_array_gives_one():
    assert pool_2d(lazyt.asarray(np.eye(2)), (2, 2), mode="sum").tolist() == [[2]]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_transforms_nest_over_scan_draws_and_linalg(dtype):
    def cost(v):
        product = scan(T.multiply, v, 1.0)[0][-1] * RandomStreams(0).binomial((), p=1, dtype=dtype)
        return product + T.linalg.det(T.diag(v)) + T.nnet.relu(v).sum()

    value, gradient = jit(vmap(value_and_grad(cost)))(np.array([[1, 2], [3, 4]], dtype))
    assert value.dtype == gradient.dtype == dtype
    np.testing.assert_allclose(value, [7, 31], 1e-2)
    np.testing.assert_allclose(gradient, [[5, 3], [9, 7]], 1e-2)
