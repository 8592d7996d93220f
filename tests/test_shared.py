"""Shared variables and updates."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lazyt.tensor as T
from lazyt import function, shared


def values(*variables):
    return [variable.get_value().tolist() for variable in variables]


def test_types_come_from_the_value(device):
    made = [shared(0), shared(0.0), shared(True), shared(np.float32([1])), shared(torch.ones(1, 2, dtype=torch.int16))]
    want = [("int64", 0), ("float64", 0), ("bool", 0), ("float32", 1), ("int16", 2)]
    assert [(w.dtype, w.ndim) for w in made] == [(w.get_value().dtype.name, w.get_value().ndim) for w in made] == want


def test_values_are_copied_by_default(device):
    for source in (np.ones(2), torch.ones(2)):
        w = shared(source)
        source += 1
        w.get_value()[:] = 7
        w.get_value(return_internal_type=True)[:] = 7
        assert values(w) == [[1, 1]]
        w.set_value(source)
        source += 1
        assert values(w) == [[2, 2]]


def test_borrowing_an_array(device):
    source = np.ones(2)
    w = shared(source, borrow=True)
    function([], updates={w: w + 1})()
    assert values(w) == [[2, 2]]
    assert source.tolist() == ([1, 1] if device == "cuda" else [2, 2])


def test_borrowing_a_read_only_array_leaves_it_alone(device):
    source = np.ones(2)
    source.flags.writeable = False
    w = shared(source, borrow=True)
    function([], updates={w: w + 1})()
    assert values(w) == [[2, 2]] and source.tolist() == [1, 1]


def test_the_live_tensor(device):
    w = shared(torch.nn.Parameter(torch.ones(2, dtype=torch.float64)))
    live, step = w.get_value(borrow=True, return_internal_type=True), function([], updates={w: w + 1})
    step()
    assert live.tolist() == [2, 2]
    live *= 10
    step()
    assert values(w) == [[21, 21]]


def test_the_live_tensor_outlasts_set_value(device):
    w = shared(np.ones(2))
    live = w.get_value(borrow=True, return_internal_type=True)
    w.set_value([5, 5])
    function([], updates={w: w + 1})()
    assert live.tolist() == [6, 6]


def test_a_variable_can_be_pickled_after_eval(device):
    w = shared([1.0, 2.0])
    w.eval()
    assert values(pickle.loads(pickle.dumps(w))) == [[1, 2]]


def test_set_value_is_checked_and_read_at_each_call(device):
    w = shared(np.float32([1, 2]), "w")
    f = function([], w**2)
    assert f().tolist() == [1, 4]
    w.set_value([1, 2, 3])
    for bad in (np.ones(3), [[1]], 1):
        with pytest.raises(TypeError, match="'w'"):
            w.set_value(bad)
    assert f().tolist() == [1, 4, 9]
    lenient = shared(np.float32(0), allow_downcast=True)
    lenient.set_value(np.float64(0.1))
    assert lenient.get_value() == np.float32(0.1)


def test_updates_are_simultaneous_and_outputs_see_old_values(device):
    p, q, r = shared([1.0, 2.0]), shared([3.0, 4.0]), shared([0.0, 0.0])
    f = function([], [p, p + q], updates=[(p, q), (q, p), (r, q)])
    assert_array_equal(f(), [[1, 2], [4, 6]])
    assert values(p, q, r) == [[3, 4], [1, 2], [3, 4]]
    r.set_value([9, 9])
    assert values(p) == [[3, 4]]


def test_updates_that_read_other_elements_of_their_target(device):
    line, grid = np.arange(20_003.0), np.arange(37.0 * 37).reshape(37, 37)
    w, s, m, p = shared(line), shared(line), shared(grid), shared(grid)
    function([], updates={w: w + w[::-1], s: T.set_subtensor(s[1:], s[:-1]), m: m.T - m[0], p: p @ p})()
    for got, want in [(w, line + line[::-1]), (s, np.r_[0, line[:-1]]), (m, grid.T - grid[0]), (p, grid @ grid)]:
        assert_array_equal(got.get_value(), want)


def test_an_argument_may_alias_an_updated_variable(device):
    start, x = np.arange(20_003.0), T.dvector()
    w = shared(start)
    result = function([x], x * 2, updates={w: w + x[::-1]})(w.get_value(borrow=True))
    assert_array_equal(result, start * 2)
    assert_array_equal(w.get_value(), start + start[::-1])


def test_two_updated_variables_that_borrow_one_array(device):
    source = np.ones(2)
    p, q = shared(source, borrow=True), shared(source, borrow=True)
    f = function([], updates={p: p + 1, q: q * 10})
    f()
    f()
    assert values(p, q) == [[3, 3], [100, 100]]


def test_updates_may_resize(device):
    w, x = shared(np.zeros(0)), T.dvector()
    grow, shrink = function([x], w.shape[0], updates={w: T.concatenate([w, x])}), function([], updates={w: w[1:]})
    assert [grow([1, 2]), grow([3])] == [0, 2]
    shrink()
    assert values(w) == [[2, 3]]


def test_a_result_is_not_the_new_value_itself(device):
    w, x = shared(np.zeros(1)), T.dvector()
    new = x + 1
    f = function([x], new, updates={w: new})
    for _ in range(2):  # the first call resizes, the second does not
        f([1, 2])[:] = 0
        assert values(w) == [[2, 3]]


def test_a_shared_integer_as_a_size(device):
    cursor, data = shared(0), shared(np.arange(5.0))
    f = function([], data[cursor : cursor + 2], updates={cursor: cursor + 2})
    assert [f().tolist() for _ in range(4)] == [[0, 1], [2, 3], [4], []]


def test_weak_updates_take_the_dtype_of_their_target(device):
    w, count = shared(np.float32(1)), shared(np.int32(5))
    function([], updates={w: 0.5, count: 0})()
    assert values(w, count) == [0.5, 0]


def test_a_failed_call_changes_nothing(device):
    w, count, log, i, x = shared(np.arange(3.0)), shared(0), shared(np.zeros(0)), T.lvector(), T.dvector()
    f = function([i, x], updates={count: count + 1, log: T.concatenate([log, x]), w: T.inc_subtensor(w[i], x)})
    for error, args in [(IndexError, ([0, 3], [1, 1])), (ValueError, ([0, 1], [1, 1, 1])), (TypeError, ([0.5], [1]))]:
        with pytest.raises(error):
            f(*args)
        assert values(w, count, log) == [[0, 1, 2], 0, []]
    f([0, 0], [1, 2])
    assert values(w, count, log) == [[3, 1, 2], 1, [1, 2]]


def test_a_failing_output_cancels_the_updates(device):
    w, i = shared(np.arange(3.0)), T.lvector()
    new = w + 1
    with pytest.raises(IndexError):
        function([i], new[i], updates={w: new})([0, 3])
    assert values(w) == [[0, 1, 2]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))], ids=["copy", "pickle"])
def test_a_duplicate_has_a_value_of_its_own(device, duplicate):
    w = shared([1.0, 2.0], "w")
    twin = duplicate(w)
    function([], updates={twin: twin + w})()
    assert values(w, twin) == [[1, 2], [2, 4]]


def test_outputs_come_before_updates(device):
    x, w = T.scalar(), shared(np.array(3, "float32"), borrow=True)
    cost = (1 - x * w) ** 2
    learn = function([x], cost, updates=[(w, w - 0.1 * T.grad(cost, w))])
    steps = [(float(learn(2)), float(w.get_value())) for _ in range(4)]
    assert_allclose(steps, [(25, 1), (1, 0.6), (0.04, 0.52), (0.0016, 0.504)], rtol=1e-4)


def test_descent_with_a_shared_learning_rate(device):
    x, y, rate = (shared(np.array(v, "float32"), borrow=True) for v in (100, 100, 0.05))
    cost = x**2 + 10 * y**2
    step = function([], cost, updates=[(p, p - rate * g) for p, g in zip([x, y], T.grad(cost, [x, y]))])
    for epoch in range(20):
        if epoch % 5 == 1:
            rate.set_value(rate.get_value() / 2)
        last = step()
    assert_allclose([last, x.get_value()], [3197.4314, 56.19242], rtol=1e-5)


def test_default_updates(device):
    count, total = shared(0), shared(0)
    count.default_update = count + 1
    total.default_update = total + count
    function([], total)()
    function([], total)()
    function([], total, no_default_updates=True)()
    function([], total, no_default_updates=[count])()
    function([], count, updates={count: count * 10})()
    assert values(count, total) == [20, 3]


def test_a_copied_graph_has_shared_variables_of_its_own(device):
    w = shared([1.0, 2.0])
    twin, doubled = pickle.loads(pickle.dumps((w, w * 2)))
    function([], updates={twin: doubled})()
    assert values(w, twin) == [[1, 2], [2, 4]]
