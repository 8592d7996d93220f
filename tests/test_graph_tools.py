import pytest

import lazyt
import lazyt.tensor as T
from lazyt import function, scan, shared
from lazyt.graph_tools import ancestors, clone, equal_computations, inputs, is_same_graph
from lazyt.op_from_graph import OpFromGraph


def test_clone_replaces_all_at_once(cpu):
    x, y, n = T.dscalar("x"), T.dscalar("y"), T.lscalar()
    powers, _ = scan(lambda h: h * x, outputs_info=y, n_steps=2)
    swapped = clone([x - 2 * y, powers], {x: y, y: x})
    assert [value.tolist() for value in function([x, y], swapped)(2, 3)] == [-1, [6, 18]]
    with pytest.raises(TypeError, match="int64, not float64"):
        clone(x + 1, {x: n})
    assert clone(x / 2, [(x, n)], strict=False).eval({n: 3}) == 1.5
    (copy,) = inputs([clone(-x, share_inputs=False)])
    assert copy is not x and copy.name == "x" and copy.type == x.type


def running_mean(mean, x):
    copy = clone(mean, share_inputs=False)
    copy.default_update = (copy + x) / 2
    return x + 0 * copy


def test_a_copy_of_a_shared_variable_updates_the_original_when_it_is_in_the_graph(device):
    mean, x = shared(0.0), T.dscalar()
    y = running_mean(mean, x)
    assert function([x], [y, mean])(8)[1] == 0 and mean.get_value() == 4
    assert function([], mean)() == 4 and mean.get_value() == 4
    function([x], y + running_mean(mean, x))(8)
    assert mean.get_value() == 6
    function([x], y, updates={mean: mean - 1})(8)
    assert mean.get_value() == 5 and clone(mean, share_inputs=False).get_value() == 5


def test_default_updates_apply_at_each_step(cpu):
    mean, count, xs = shared(0.0), shared(0), T.dvector()
    count.default_update = count + 1
    (ys, seen), updates = scan(lambda x: [running_mean(mean, x), count], xs)
    assert function([xs], seen, updates=updates)([8, 8, 8]).tolist() == [0, 1, 2]
    assert count.get_value() == 3 and mean.get_value() == 7
    function([xs], ys)([9])
    assert mean.get_value() == 8


def test_inputs_and_ancestors():
    a, b, x = shared(1.0, "a"), shared(2.0, "b"), T.dscalar("x")
    inner = a * x
    assert [v.name for v in inputs([b, inner + a])] == ["a", "x", "b"]
    assert len(ancestors([inner + b], [inner])) == 3


def test_comparing_graphs():
    x, y = T.vectors("xy")

    def made(v, k=2):
        return lazyt.gradient.grad_clip(scan(lambda row, h: h * k + row, v[1:], v[0])[0], -1, 1).sum()

    assert is_same_graph(made(x), made(x)) and is_same_graph(made(x), made(y), {x: y})
    assert not is_same_graph(made(x), made(y)) and not is_same_graph(made(x), made(x, 3))
    assert equal_computations([x - y], [y - x], [x, y], [y, x]) and not equal_computations([x - y], [x + y])


def test_op_from_graph(cpu):
    x, y, a, b = T.dscalars("xyab")

    def gradients(op):
        return [float(g) for g in function([a, b], T.grad(3 * op(a, b), [a, b]))(2, 5)]

    assert gradients(OpFromGraph([x, y], [x * y])) == [15, 6]
    assert gradients(OpFromGraph([x, y], [x * y], grad_overrides=lambda i, g: [g[0], i[1]])) == [3, 5]
    assert gradients(OpFromGraph([x, y], [x * y], lop_overrides=["default", lambda i, o, g: o[0]])) == [15, 10]
    assert gradients(OpFromGraph([x, y], [x * y], grad_overrides=OpFromGraph([x, y, a], [x, -a]))) == [2, -3]
    guided = OpFromGraph([x, y], [x * y])
    guided.grad = lambda i, g: (-g[0], g[0])
    assert gradients(guided) == [-3, 3]
    with pytest.raises(lazyt.MissingInputError, match="'y'"):
        OpFromGraph([x], [x * y])
