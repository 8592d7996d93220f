"""One function with shared state, called several times with other sizes and layouts, and again from the disk cache."""

import re

import numpy as np
import torch

import lazyt
import lazyt.tensor as T
from property.checks import assert_same_values, chosen_outputs, placeholders
from property.namespaces import LAZYT
from property.programs import Term

CALLS = 4


def _resized(program):
    """Axes that were equally long still are."""
    rng, old = program.rng, sorted({n for n in program.sizes if n > 1})
    new = {n: max(2, n + rng.choice([-1, 1, 2, 16, n])) for n in old if rng.random() < 0.7}
    inputs = {}
    for name, x in program.inputs.items():
        inputs[name] = np.resize(program.data.permutation(x.ravel()), [new.get(n, n) for n in x.shape])
    return inputs


def laid_out(rng, x):
    """Transposed, sliced, reversed or broadcast. Only broadcasting changes the values."""
    if not x.ndim or rng.random() < 0.4:
        return x.copy()
    order, steps = rng.sample(range(x.ndim), x.ndim), [rng.choice([1, 1, 1, 2, -1, -3]) for _ in x.shape]
    room = [x.shape[axis] * abs(steps[axis]) + rng.choice([0, 0, 3]) for axis in order]
    view = np.zeros(room, x.dtype).transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(map(slice, x.shape))]
    view[...] = x
    if x.size and rng.random() < 0.15:
        return np.broadcast_to(view[(slice(None),) * rng.randrange(x.ndim) + (slice(1),)], x.shape)
    return view


def _updates(program, shared):
    """Results and other inputs of the same shape, which makes swaps and writes in place."""
    candidates = [*program.terms * 2, *map(Term, program.inputs)]
    updates = {}
    for name in shared:
        x = program.inputs[name]
        alike = [t for t in candidates if (program.value(t).shape, program.value(t).dtype) == (x.shape, x.dtype)]
        updates[name] = program.rng.choice([t for t in alike if t.text != name] or alike)
    return updates


class _Stateful:
    def __init__(self, program, fenced):
        self.program, self.fenced, self.terms = program, fenced, chosen_outputs(program)
        self.leaves, share = placeholders(program), program.rng.choice([0, 0.5, 0.5, 1])
        self.shared = {
            name: lazyt.shared(program.inputs[name], broadcastable=x.broadcastable)
            for name, x in self.leaves.items()
            if program.rng.random() < share
        }
        self.updates = _updates(program, self.shared)
        names = [term.text for term in [*self.terms, *self.updates.values()]]
        self.outputs = program.run(LAZYT, self.leaves | self.shared, names)
        self.arguments = [name for name in self.leaves if name not in self.shared]
        self.handed_over = []  # arrays that are the caller's, with what they held

    def compiled(self):
        pairs = zip(self.shared.values(), self.outputs[len(self.terms) :])
        updates = [(x, T.patternbroadcast(new, x.broadcastable)) for x, new in pairs]
        inputs = [self.leaves[name] for name in self.arguments]
        return lazyt.function(inputs, self.outputs[: len(self.terms)], updates=updates, on_unused_input="ignore")

    def call(self, f, inputs, keeps_state):
        """Gives whether NumPy could judge the call."""
        rng = self.program.rng
        arrays = {
            name: self.fenced(x.copy() if name in self.shared else laid_out(rng, x)) for name, x in inputs.items()
        }
        if keeps_state:
            arrays |= {name: x.get_value() for name, x in self.shared.items()}
        elif self.shared and rng.random() < 0.3:  # two inputs in one memory
            lent = arrays[rng.choice(list(self.shared))]
            alike = [name for name, x in arrays.items() if (x.shape, x.dtype) == (lent.shape, lent.dtype)]
            arrays[rng.choice(alike)] = lent
        if not (rerun := self.program.rerun({name: x.copy() for name, x in arrays.items()})):
            return False
        for name, x in () if keeps_state else self.shared.items():
            x.set_value(arrays[name], borrow=True)
        given = [arrays[name] for name in self.arguments]
        self.handed_over += [(x, x.copy()) for x in given if all(x is not arrays[name] for name in self.shared)]
        if rng.random() < 0.3:
            given = [torch.from_numpy(x) if min(x.strides, default=0) >= 0 else x for x in given]
        results = [x.numpy(force=True) if isinstance(x, torch.Tensor) else x for x in f(*given)]
        terms, state = [*self.terms, *self.updates.values()], [x.get_value() for x in self.shared.values()]
        assert_same_values([rerun], terms, [*results, *state], [rerun.value(term) for term in terms])
        self.handed_over += [(x, x.copy()) for x in results]
        for array, before in self.handed_over:
            np.testing.assert_array_equal(array, before, "an argument or an earlier result has changed")
        return True


def check_calls(program, fenced):
    stateful, rng = _Stateful(program, fenced), program.rng
    f, inputs, judged = stateful.compiled(), program.inputs, []
    is_exact = all(term.exact for term in stateful.updates.values())
    for _ in range(CALLS):
        change = rng.choice(["sizes", "layouts", "state", "function"]) if judged else "layouts"
        inputs = _resized(program) if change == "sizes" else inputs
        f = stateful.compiled() if change == "function" else f
        try:
            judged.append(stateful.call(f, inputs, keeps_state=change == "state" and is_exact))
        except ValueError as error:
            # Which axes are 1 is settled when the graph is built, while NumPy decides at each call.
            if not (judged and re.search(r"size 1\b", str(error))):
                raise
    return any(judged)
