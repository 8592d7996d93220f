"""Compiles a random program and compares it with its run on NumPy, or with another route to the same result.

Each check returns whether it could judge the program: finite differences cannot judge an ill-conditioned one.
"""

from unittest import mock

import numpy as np

import lazyt
import lazyt.tensor as T
from lazyt.rewrite import defer_branches
from property.namespaces import LAZYT, NUMPY
from property.operations import OPERATIONS
from property.programs import Program, Style
from property.scans import scan

BASIC = Style(OPERATIONS)


def draw(rng, most_elements, with_scan=False, smooth=False, style=BASIC):
    program, operations = Program(rng, most_elements, smooth, style), style.operations
    program.grow(rng.randint(0, 2) if with_scan else rng.randint(3, style.most_lines), operations)
    if with_scan:
        program.grow(rng.choice([1, 1, 2]), [scan])
        program.grow(rng.randint(0, 2), operations)
    return program


def placeholders(program):
    return {name: T.tensor(x.dtype, [n == 1 for n in x.shape], name) for name, x in program.inputs.items()}


def chosen_outputs(program):
    return [term for term in program.terms[:-2] if program.rng.random() < 0.3] + program.terms[-2:]


def _compiled(inputs, outputs):
    return lazyt.function(list(inputs.values()), outputs, on_unused_input="ignore")


def rounding_error(program):
    floats = [x for x in program.values.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    # Rounding errors are relative to the largest numbers and the longest sums that went before.
    scale = max([1, *(_largest(x) * x.size**0.5 for x in floats)])
    return 100 * max([0, *(np.finfo(x.dtype).eps for x in floats)]) * scale


def _largest(x):
    return np.abs(x[np.isfinite(x)]).max(initial=0)


def assert_same_values(programs, terms, results, expected):
    tolerance = max(map(rounding_error, programs))
    for term, got, want in zip(terms, results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), term
        if term.exact:
            np.testing.assert_array_equal(got, want, term.text)
        else:
            np.testing.assert_allclose(got, want, 0, tolerance, err_msg=term.text)


def _assert_close(results, expected, tolerance=1e-9):
    scale = max([1, *map(_largest, expected)])
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, 0, tolerance * scale, equal_nan=False, strict=True)


class _Smooth:
    """A smooth program's outputs, a scalar made of them, and a direction for its real inputs."""

    def __init__(self, program):
        self.program, self.inputs = program, placeholders(program)
        self.names = [term.text for term in chosen_outputs(program)]
        self.reals = [name for name, x in program.inputs.items() if x.dtype.kind == "f"]
        self.wrt = [self.inputs[name] for name in self.reals]
        self.direction = [program.data.normal(size=program.inputs[name].shape) for name in self.reals]

    def outputs(self, values, namespace=LAZYT):
        return self.program.run(namespace, values, self.names)

    def cost(self, values, namespace=LAZYT):
        """Weighs each element by its position, for any shape, and is curved even if the program is linear."""
        xp = namespace["xp"]
        total = xp.zeros((), "float64")
        for k, output in enumerate(self.outputs(values, namespace)):
            flat = output.flatten().astype("float64")
            total = total + xp.sin(flat / 4 + xp.arange(flat.shape[0]) + k).sum()
        return total

    def gradients(self, values):
        return T.grad(self.cost(values), [values[name] for name in self.reals], disconnected_inputs="ignore")

    def evaluate(self, outputs):
        return _compiled(self.inputs, outputs)(*self.program.inputs.values())

    def slopes(self, f, tolerance):
        """Central differences of the arrays `f(inputs)`, or None if those with two step sizes disagree."""

        def moved(step):
            inputs = self.program.inputs
            return f(inputs | {name: np.array(inputs[name] + step * d) for name, d in zip(self.reals, self.direction)})

        fine, coarse = ([(a - b) / (2 * h) for a, b in zip(moved(h), moved(-h))] for h in (1e-7, 7e-7))
        scale = max([1, *map(_largest, fine)])
        return fine if all(np.allclose(a, b, 0, tolerance * scale / 4) for a, b in zip(fine, coarse)) else None


def _dot(xs, ys):
    return np.asarray(sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True)), "float64")


def check_values(program):
    terms, inputs = chosen_outputs(program), placeholders(program)
    outputs = program.run(LAZYT, inputs, [term.text for term in terms])
    expected = [program.value(term) for term in terms]
    assert [output.dtype for output in outputs] == [want.dtype for want in expected]
    assert_same_values([program], terms, _compiled(inputs, outputs)(*program.inputs.values()), expected)
    return True


def check_gradient(program):
    """The derivative of the cost in a random direction, against central differences on NumPy."""
    smooth = _Smooth(program)
    got = smooth.evaluate(smooth.gradients(smooth.inputs))
    assert [g.shape for g in got] == [d.shape for d in smooth.direction]
    if slopes := smooth.slopes(lambda values: [np.asarray(smooth.cost(values, NUMPY))], 1e-5):
        _assert_close([_dot(got, smooth.direction)], slopes, 1e-5)
    return bool(slopes)


def check_second_derivative(program):
    """The Hessian times a direction, by a random mix of the two modes, against central differences of the gradient."""
    smooth = _Smooth(program)
    cost, wrt, direction = smooth.cost(smooth.inputs), smooth.wrt, list(map(T.as_tensor_variable, smooth.direction))
    gradients = smooth.gradients(smooth.inputs)
    products = program.rng.choice(
        [
            lambda: T.Lop(gradients, wrt, direction, disconnected_inputs="ignore"),
            lambda: T.Rop(gradients, wrt, direction, disconnected_outputs="ignore"),
            lambda: T.grad(T.Rop(cost, wrt, direction, "ignore"), wrt, disconnected_inputs="ignore"),
        ]
    )()
    got, f = smooth.evaluate(products), _compiled(smooth.inputs, gradients)
    if slopes := smooth.slopes(lambda values: f(*values.values()), 1e-5):
        _assert_close(got, slopes, 1e-5)
    return bool(slopes)


def check_adjoint(program):
    """u . (J v) = (u J) . v"""
    smooth = _Smooth(program)
    outputs, direction = smooth.outputs(smooth.inputs), list(map(T.as_tensor_variable, smooth.direction))
    weights = [program.data.normal(size=program.values[name].shape) for name in smooth.names]
    pushed = T.Rop(outputs, smooth.wrt, direction, disconnected_outputs="ignore")
    pulled = T.Lop(outputs, smooth.wrt, list(map(T.as_tensor_variable, weights)), disconnected_inputs="ignore")
    got = smooth.evaluate([*pushed, *pulled])
    assert [x.shape for x in got] == [x.shape for x in [*weights, *smooth.direction]]
    _assert_close([_dot(got[: len(pushed)], weights)], [_dot(got[len(pushed) :], smooth.direction)])
    return True


def check_rewrites(program):
    """Values and gradients, with and without the rewrites."""
    smooth = _Smooth(program)
    outputs = [*smooth.outputs(smooth.inputs), *smooth.gradients(smooth.inputs)]
    unplanned = mock.patch.multiple("lazyt.fusion.planner", tailor=lambda nodes, *_: nodes, finish=defer_branches)
    with mock.patch("lazyt.fusion.planner.optimise", list), unplanned:
        expected = smooth.evaluate(outputs)
    _assert_close(smooth.evaluate(outputs), expected)
    return True


class _Batch:
    """Three lanes, in which a random subset of a program's inputs differ, and what `fn(inputs)` gives in each."""

    def __init__(self, program, fn):
        self.program, self.inputs = program, placeholders(program)
        chosen = [name for name in program.inputs if program.rng.random() < 0.6]
        self.mapped = chosen or list(program.inputs)[:1]
        f = _compiled(self.inputs, fn(self.inputs))
        self.lanes, self.results, self.runs = [program.inputs], [f(*program.inputs.values())], [program]
        for attempt in range(8):
            lane = program.inputs | {name: self._varied(program.inputs[name], 0.7**attempt) for name in self.mapped}
            if not (run := program if program.smooth else program.rerun(lane)):
                continue
            try:
                results = f(*lane.values())
            except (ValueError, IndexError):  # other integers may be out of range, or give shapes that do not match
                continue
            if program.smooth and not all(np.isfinite(x).all() for x in results):  # as after the mean of nothing
                continue
            self.lanes.append(lane)
            self.results.append(results)
            self.runs.append(run)
            if len(self.lanes) == 3:
                break
        self.stacks = self.inputs | {
            name: T.tensor(x.dtype, [False, *x.broadcastable]) for name in self.mapped for x in [self.inputs[name]]
        }

    def _varied(self, x, boldness):
        data = self.program.data
        if x.dtype.kind == "f" and self.program.smooth:
            return np.array(data.normal(size=x.shape))
        if x.size > 2 and x.dtype == bool and data.random() < boldness:
            return data.random(x.shape) < data.choice([0, 0.2, 0.5, 0.5, 0.8, 1])  # a mask with another count
        if x.size > 2 or x.dtype.kind in "fu":
            return data.permutation(x.ravel()).reshape(x.shape)
        if data.random() > boldness:
            return x
        return np.array(data.random(x.shape) < 0.5 if x.dtype == bool else x + data.integers(-2, 2, x.shape), x.dtype)

    def vmap(self, fn):
        in_axes = [0 if name in self.mapped else None for name in self.stacks]
        return lazyt.vmap(lambda *slices: fn(dict(zip(self.stacks, slices))), in_axes)(*self.stacks.values())

    def evaluate(self, outputs):
        stacks = {name: np.stack([lane[name] for lane in self.lanes]) for name in self.mapped}
        return _compiled(self.stacks, outputs)(*(self.program.inputs | stacks).values())

    def stacked(self):
        """The lanes' results, padded with zeros to the longest."""
        stacks = []
        for rows in zip(*self.results):
            stacks.append(np.zeros((len(rows), *map(max, zip(*(row.shape for row in rows)))), rows[0].dtype))
            for k, row in enumerate(rows):
                stacks[-1][k, *map(slice, row.shape)] = row
        return stacks


def check_vmap(program):
    terms = chosen_outputs(program)

    def outputs(values):
        return program.run(LAZYT, values, [term.text for term in terms])

    batch = _Batch(program, outputs)
    assert_same_values(batch.runs, terms, batch.evaluate(batch.vmap(outputs)), batch.stacked())
    return True


def check_vmap_of_gradient(program):
    smooth = _Smooth(program)
    batch = _Batch(program, smooth.gradients)
    _assert_close(batch.evaluate(batch.vmap(smooth.gradients)), batch.stacked())
    return True


def check_gradient_of_vmap(program):
    smooth = _Smooth(program)
    batch = _Batch(program, smooth.gradients)
    wrt = [batch.stacks[name] for name in smooth.reals]
    got = batch.evaluate(T.grad(batch.vmap(smooth.cost).sum(), wrt, disconnected_inputs="ignore"))
    rows = zip(smooth.reals, batch.stacked())
    _assert_close(got, [stack if name in batch.mapped else np.asarray(stack.sum(0)) for name, stack in rows])
    return True
