"""The NaN check names the cause, and only of a NaN that matters."""

import inspect

import numpy as np
import pytest

import lazyt
import lazyt.tensor as T
from lazyt.compile.nanguardmode import NanGuardError, NanGuardMode
from lazyt.ifelse import ifelse


def floats(*values):
    return np.array(values, "float32")


def next_line():
    return rf"\S*test_nan_check.py:{inspect.currentframe().f_back.f_lineno + 1}\b"


def test_it_names_the_operation_line_and_step_and_changes_nothing(device):
    x, total, calls = T.fvector("x"), lazyt.shared(np.float32(0), "total"), lazyt.shared(0)

    def step(value, state):
        lines.append(next_line())
        root = T.sqrt(value)
        return T.tanh(state) + root

    lines = []
    states, _ = lazyt.scan(step, x, total, name="walk")
    f = lazyt.function([x], updates={calls: calls + 1, total: states[-1]}, check_nan=True)
    f(floats(0, 0, 0, 0, 4))
    with pytest.raises(NanGuardError, match=rf"(?s)update of 'total'.* sqrt at {lines[0]}.*step 2 of the loop 'walk'"):
        f(floats(1, 4, -1, 9, -1))
    assert (total.get_value(), calls.get_value()) == (2, 1)
    f(floats(0, 0, 0, 0, 0))
    assert calls.get_value() == 2


def test_a_branch_that_is_not_taken_is_neither_an_error_nor_blamed(device):
    x, y = T.fvector("x"), T.fvector("y")
    f = lazyt.function([x, y], (T.where(x > 0, T.log(x), 0) + T.arcsin(y)).sum(), check_nan=True)
    assert f(floats(-1, 1), floats(0, 0)) == 0
    with pytest.raises(NanGuardError, match="made by arcsin"):
        f(floats(-1, 1), floats(2, 0))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: T.log(x)[1:] + T.arccos(x)[:-1] + T.arcsin(x)[1:], "arcsin"),
        (lambda x: T.set_subtensor(T.log(x)[0], 1) + T.arccos(x), "arccos"),
        (lambda x: T.inc_subtensor(x[[1, 1]], T.log(x)[:2]), "log"),
        (lambda x: T.concatenate([T.log(x), T.arccos(x)])[[1, 5]], "arccos"),
        (lambda x: (T.stack([T.log(x), T.arccos(x)]) @ T.outer(x, x))[1], "arccos"),
        (lambda x: T.sort(T.sqrt(x)), "sqrt"),
        (lambda x: T.sqrt(x).astype("float16"), "sqrt"),
        (lambda x: x[:0].sum() + T.exp(x * 100) * (x - x), "multiply"),
        (lambda x: ifelse(x[0] > 0, T.log(x)[[7, 8, 9]], T.arccos(x)), "arccos"),
        (lambda x: lazyt.scan(lambda h: (T.log(h), lazyt.until(h < -9)), outputs_info=x[2], n_steps=9)[0], "log"),
    ],
)
def test_blame_follows_the_elements(cpu, build, cause):
    x = T.fvector("x")
    with pytest.raises(NanGuardError, match=f"made by {cause} at"):
        lazyt.function([x], build(x), check_nan=True)(floats(-1, 0.5, 2))


def test_nested_loops_each_name_their_step(cpu):
    def row_total(row):
        return lazyt.scan(lambda value, total: total + T.log(value), row, row[0], name="inner")[0][-1]

    x, data = T.fmatrix("x"), np.ones((4, 5), "float32")
    data[2, 3] = data[3, 1] = -1
    with pytest.raises(NanGuardError, match=r"(?s)step 3 of the loop 'inner'.*step 2 of the loop 'outer'"):
        lazyt.function([x], lazyt.scan(row_total, x, name="outer")[0], check_nan=True)(data)


def test_a_gradient_names_the_forward_line(cpu):
    x = T.fvector("x")
    line = next_line()
    states, _ = lazyt.scan(lambda value, h: h + T.sqrt(value * value), x, x[0])
    f = lazyt.function([x], T.grad(states[-1], x), check_nan=True)
    with pytest.raises(NanGuardError, match=rf"(?s)in the gradient of {line}.*step 1, counted from the last"):
        f(floats(1, 1, 1, 0, 1))


def test_a_nan_that_came_in_is_blamed_on_its_source(cpu):
    a, w = T.fscalar("a"), lazyt.shared(floats(1, 2), "w")
    f = lazyt.function([a], T.log(w * a), check_nan=True, profile=True)
    assert f(1.0)[0] == 0
    with pytest.raises(NanGuardError, match="already in the argument 'a'"):
        f(float("nan"))
    w.set_value(floats(-1, np.nan))
    with pytest.raises(NanGuardError, match="already in the shared variable 'w'"):
        f(1.0)


@pytest.mark.parametrize(("flags", "last_good"), [((True, False, False), 100), ((True, True, False), 50), ((), 20)])
def test_theanos_mode_chooses_what_is_an_error(cpu, flags, last_good):
    x = T.fscalar("x")
    f = lazyt.function([x], T.exp(x) + 1, mode=NanGuardMode(*flags))
    for value in 20, 50, 100:
        if value <= last_good:
            assert f(value) > 1
        else:
            with pytest.raises(AssertionError, match="made by exp"):
                f(value)


def test_a_stable_form_is_no_error(cpu):
    x = T.fvector("x")
    assert lazyt.function([x], T.log(1 + T.exp(x)), mode=NanGuardMode())(floats(1000)) == 1000
