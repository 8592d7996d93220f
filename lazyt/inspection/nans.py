"""What the NaN check looks for, and how it reports the cause. `runtime.guarded` runs it."""

import functools
import math
import operator
from dataclasses import dataclass

from lazyt.core import primitives as prim
from lazyt.core.dtypes import computed_in
from lazyt.core.expr import Op, Variable, operation
from lazyt.core.origins import is_of_gradient
from lazyt.inspection import wording
from lazyt.inspection.blame import Culprit

BIG = 1e10


class NanGuardError(FloatingPointError, AssertionError):
    """A call would have given or stored a NaN. It is an AssertionError too, as that is what Theano raises."""


@dataclass(frozen=True)
class NanGuardMode:
    """As the `mode` of a function, it makes a call raise if an output or update has a NaN, an inf or a big number.

    A number is big beyond 1e10. The error names the operation, the line and the loop step that made it.
    """

    nan_is_error: bool = True
    inf_is_error: bool = True
    big_is_error: bool = True

    def is_bad(self, x: Variable) -> Variable:
        """For each element."""
        x = prim.cast(x, computed_in(x.dtype))
        tests = [x != x] * self.nan_is_error + [abs(x) == math.inf] * self.inf_is_error
        return functools.reduce(operator.or_, tests + [abs(x) > BIG] * self.big_is_error, prim.constant(False, "bool"))

    @property
    def sought(self) -> str:
        kinds = {"a NaN": self.nan_is_error, "an inf": self.inf_is_error, "a big number": self.big_is_error}
        return " or ".join(kind for kind, is_error in kinds.items() if is_error)


def told(culprit: Culprit) -> str:
    node = culprit.node
    name = "" if node.name is None else f" {node.name!r}"
    if not node.operands:
        kind = {Op.INPUT: "argument", Op.SHARED: "shared variable", Op.CONSTANT: "constant"}[node.op]
        return f"It was already in the {kind}{name}" + ("" if name else f" from {_place(node)}")
    within = "in the gradient of" if is_of_gradient(node.origin) else "at"
    lines = [f"The first was made by {wording.routine_name(operation(node))}{name} {within} {_place(node)}"]
    for loop, step in reversed(culprit.steps):
        which = "the loop" if loop.name is None else f"the loop {loop.name!r}"
        when = f"step {step}, counted from the last, of the gradient" if is_of_gradient(loop.origin) else f"step {step}"
        lines.append(f"in {when} of {which} at {_place(loop)}")
    return "\n".join(lines)


def _place(node: Variable) -> str:
    line = wording.Line.of(node)
    return f"{wording.printable(line.file)}:{line.number}" + (line.code and f"\n    {line.code}")
