"""Compiles a random program and compares it with its own run on NumPy."""

import numpy as np

import lazyt
import lazyt.tensor as T
from property.namespaces import LAZYT, NUMPY
from property.programs import OPERATIONS, Program, scan


def draw(rng, most_elements, with_scan=False, smooth=False):
    program = Program(rng, most_elements, smooth)
    program.grow(rng.randint(0, 2) if with_scan else rng.randint(3, 14), OPERATIONS)
    if with_scan:
        program.grow(rng.choice([1, 1, 2]), [scan])
        program.grow(rng.randint(0, 2), OPERATIONS)
    return program


def _placeholders(program):
    return {name: T.tensor(x.dtype, [n == 1 for n in x.shape], name) for name, x in program.inputs.items()}


def _outputs(program):
    return [term for term in program.terms[:-2] if program.rng.random() < 0.3] + program.terms[-2:]


def check_values(program):
    terms, inputs = _outputs(program), _placeholders(program)
    outputs = program.run(LAZYT, inputs, [term.text for term in terms])
    f = lazyt.function(list(inputs.values()), outputs, on_unused_input="ignore")
    floats = [x for x in program.values.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    # Rounding errors are relative to the largest numbers and the longest sums that went before.
    scale = max([1, *(np.abs(x[np.isfinite(x)]).max(initial=0) * x.size**0.5 for x in floats)])
    epsilon = max([0, *(np.finfo(x.dtype).eps for x in floats)])
    for term, output, got in zip(terms, outputs, f(*program.inputs.values()), strict=True):
        want = program.value(term)
        assert (got.dtype, got.shape, output.dtype) == (want.dtype, want.shape, want.dtype), term
        if term.exact:
            np.testing.assert_array_equal(got, want, term.text)
        else:
            np.testing.assert_allclose(got, want, 0, 100 * epsilon * scale, err_msg=term.text)


def check_gradient(program):
    """The derivative of a random projection of the outputs in a random direction, against central differences."""
    names, inputs = [term.text for term in _outputs(program)], _placeholders(program)
    weights = [program.data.normal(size=program.values[name].shape) for name in names]
    reals = [name for name, x in program.inputs.items() if x.dtype.kind == "f"]
    direction = {name: program.data.normal(size=program.inputs[name].shape) for name in reals}

    def cost(namespace, values):
        outputs = program.run(namespace, values, names)
        return sum(((output * weight).sum() for output, weight in zip(outputs, weights)), np.float64(0))

    def difference(step):
        ahead, behind = (
            cost(NUMPY, program.inputs | {name: program.inputs[name] + h * direction[name] for name in reals})
            for h in (step, -step)
        )
        return (ahead - behind) / (2 * step)

    symbolic = T.as_tensor_variable(cost(LAZYT, inputs))
    gradients = T.grad(symbolic, [inputs[name] for name in reals], disconnected_inputs="ignore")
    got = lazyt.function(list(inputs.values()), gradients, on_unused_input="ignore")(*program.inputs.values())
    assert [g.shape for g in got] == [direction[name].shape for name in reals]
    terms = [g * direction[name] for g, name in zip(got, reals)]
    scale = 1 + sum(np.abs(term).sum() for term in terms)
    np.testing.assert_allclose(sum(term.sum() for term in terms), difference(1e-7), 0, 1e-5 * scale)
