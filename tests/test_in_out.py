"""`In`, `Out` and the order of `function`'s arguments."""

import inspect

import numpy as np
import pytest
import torch

import lazyt
import lazyt.tensor as T
from lazyt import In, Out, Param


def test_defaults_and_names(device):
    x, y, w = T.dscalars("x", "y", "w")
    f = lazyt.function([x, In(y, value=1), Param(w, 2, "weight")], Out((x + y) * w, borrow=True))
    assert [f(33), f(33, 2), f(33, 0, 1), f(33, weight=1), f(weight=1, y=0, x=33), f(33)] == [68, 70, 33, 34, 33, 68]
    with pytest.raises(TypeError, match="no input named 'w'"):
        f(1, w=1)
    with pytest.raises(TypeError, match="missing argument 0"):
        f(y=1)


def test_an_input_with_an_update_keeps_state(device):
    x, total = T.dvectors("x", "total")
    add = lazyt.function([x, In(total, value=[10, 20], update=total + x)], total)
    x_value = np.array([1.0, 2.0])
    assert [add(x_value).tolist() for _ in range(3)] == [[10, 20], [11, 22], [12, 24]]
    assert add(x_value, np.zeros(2)).tolist() == [0, 0]
    assert add[total].tolist() == add["total"].tolist() == add[1].tolist() == [1, 2]
    add["total"] = [5, 5]
    with pytest.raises(ValueError):
        add([1, 2, 3])
    assert add(x_value).tolist() == [5, 5]
    with pytest.raises(KeyError, match="not an input with a default"):
        add[x]


def test_a_shared_default_is_read_at_each_call(cpu):
    x, y, value = *T.dscalars("x", "y"), lazyt.shared(1.0)
    f = lazyt.function([x, In(y, value=value)], x + y)
    value.set_value(5.0)
    assert (f(1), f(1, 2), value.get_value()) == (6, 3, 5)


def test_strict_and_allow_downcast_apply_to_one_input(cpu):
    a, b, c = T.fvectors("abc")
    f = lazyt.function([In(a, strict=True), In(b, allow_downcast=True, mutable=True), c], a + b + c)
    single, double = np.ones(1, "float32"), np.ones(1)
    assert f(single, single, single) == f(single, double, [1]) == f(torch.ones(1), double, single).item() == 3
    for inexact in ([1.0], np.ones(1, "int8")):
        with pytest.raises(TypeError, match="strict"):
            f(inexact, single, single)
    with pytest.raises(TypeError, match="argument 2"):
        f(single, single, double)
    with pytest.raises(TypeError, match="must be float32"):
        lazyt.function([In(a, allow_downcast=False)], a, allow_input_downcast=True)(double)


def test_bad_options_fail_when_compiling(cpu):
    x = T.dvector("x")
    with pytest.raises(TypeError, match="default of 'x' must have 1 dimensions"):
        lazyt.function([In(x, value=1.0)], x)
    with pytest.raises(TypeError, match="value to start from"):
        lazyt.function([In(x, update=x + 1)], x)


def test_function_has_theanos_order_of_arguments():
    order = "inputs outputs mode updates givens no_default_updates accept_inplace name rebuild_strict"
    order += " allow_input_downcast profile on_unused_input"
    assert list(inspect.signature(lazyt.function).parameters)[:12] == order.split()
