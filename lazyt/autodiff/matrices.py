"""Whole Jacobians and Hessians: reverse mode, batched over the rows."""

from collections.abc import Sequence
from typing import Any

from lazyt.autodiff.batching import batch
from lazyt.autodiff.lanes import Lanes
from lazyt.autodiff.products import Lop, as_variables, derivative_dtype, grad, like_given, pull_back
from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, dependents, walk
from lazyt.core.scalar_ops import apply

MOST_BATCHED_ELEMENTS = 2**25  # in the cotangents of all the rows that are computed at once


def jacobian(
    expression: Variable,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The derivative of each element of `expression` for each of `wrt`, with shape expression.shape + wrt.shape."""
    (expression,), variables = as_variables([expression], "the expression"), as_variables(wrt, "wrt")
    if not expression.ndim:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    number, total = prim.SIZE_TYPE("row"), expression.size
    one_hot = apply("equal", prim.flat_positions(prim.sizes(expression)), number)
    seed = prim.cast(one_hot, derivative_dtype(expression))
    gradients = pull_back([(expression, seed)], variables, consider_constant, disconnected_inputs)

    chunks = _rounded_up(total, MOST_BATCHED_ELEMENTS // _footprint(expression, variables))
    count = _rounded_up(total, chunks)
    builder = loop.LoopBuilder(chunks)
    numbers = Lanes(prim.with_pattern(builder.step * count + prim.iota(count), [False]), True)
    rows = branches.renewed([lanes.spread(count) for lanes in batch(gradients, {number: numbers}, count)])
    results = []
    for x, history in zip(variables, loop.results(builder.close([], rows)).histories):
        padded = prim.reshape(history, [chunks * count, *prim.sizes(x)])
        wanted = prim.take_spans(padded, [prim.run(0, prim.fixed_size(0), total)])
        results.append(prim.reshape(wanted, [*prim.sizes(expression), *prim.sizes(x)]))
    return like_given(wrt, results)


def _rounded_up(total: Variable, part: Variable) -> Variable:
    return -(-total // apply("maximum", part, 1))


def _footprint(expression: Variable, variables: Sequence[Variable]) -> Variable:
    """About how many elements the cotangents for one row have."""
    lazy = branches.guards([expression], walk([expression]), lambda node: node.operands)
    made = [x for x in dependents([expression], variables) if x.op is not Op.LOOP and x.ndim and x not in lazy]
    return sum((x.size for x in made), prim.fixed_size(1))


def hessian(
    cost: Variable, wrt: Any, consider_constant: Sequence[Variable] | None = None, disconnected_inputs: str = "raise"
) -> Any:
    """The second derivatives of the scalar `cost` within each of `wrt`, with shape wrt.shape + wrt.shape."""
    variables = as_variables(wrt, "wrt")
    gradients = grad(cost, variables, consider_constant, disconnected_inputs)
    return like_given(wrt, [jacobian(g, x, consider_constant, "ignore") for g, x in zip(gradients, variables)])


def hessian_vector_product(cost: Variable, wrt: Any, p: Any, **grad_options: Any) -> Any:
    """The Hessian of `cost` over all of `wrt`, times `p`, which has an entry for each. The Hessian is never formed."""
    variables = as_variables(wrt, "wrt")
    gradients = grad(cost, variables, **grad_options)
    blocked = grad_options.get("consider_constant")
    return Lop(gradients[0] if isinstance(wrt, Variable) else gradients, wrt, p, blocked, "ignore")
