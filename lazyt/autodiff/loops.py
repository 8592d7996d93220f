"""The gradient of a loop, which is one reversed loop over values that the forward loop saves."""

from collections.abc import Callable, Mapping, Sequence

from lazyt.autodiff.rules import differentiable_operands
from lazyt.core import branches, loop
from lazyt.core import primitives as prim
from lazyt.core.dtypes import FLOATS
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.graph import toposort
from lazyt.core.scalar_ops import OPS, apply

Sweep = Callable[[Sequence[tuple[Variable, Variable]], Sequence[Variable]], dict[Variable, Variable]]

# An elementwise operation this costly is saved by the forward loop; a cheaper one is computed again.
WORTH_SAVING = 10


def pull_back(
    node: Variable, cotangents: Mapping[int, Variable], wanted: Sequence[bool], sweep: Sweep
) -> dict[int, Variable]:
    """From cotangents of a loop's results to cotangents of its `wanted` operands, both by position."""
    body: loop.Body = node.attr
    outer = loop.outer_values(node)
    taken = loop.results(node).steps_taken
    count = taken if body.truncate is None else apply("minimum", taken, body.truncate)
    backwards = prim.run(0, taken - 1, count, -1)
    constants, carries, items = _on_a_path(body, cotangents, wanted)

    builder = loop.LoopBuilder(count)
    seeds = []
    for k, (carry, next_carry) in enumerate(zip(body.carries, body.next_carries)):
        if carry in carries:
            final = cotangents[1 + k] if 1 + k in cotangents else prim.filled_like(outer[carry], 0)
            seeds.append((next_carry, builder.carry(final)))
    for k, output in enumerate(body.outputs, 1 + len(body.carries)):
        if k in cotangents:
            seeds.append((output, builder.item(prim.take_spans(cotangents[k], [backwards]))))
    pulled = sweep(seeds, [*constants, *carries, *items])
    constants, items = ([x for x in group if x in pulled] for group in (constants, items))
    computed = [pulled[carry] if carry in pulled else prim.filled_like(carry, 0) for carry in carries]
    computed += [builder.carry(prim.filled_like(outer[x], 0, pulled[x].dtype)) + pulled[x] for x in constants]
    computed += [pulled[item] for item in items]

    saved = _values_to_save(body, computed)
    histories = dict(zip(saved, loop.results(loop.with_outputs(node, saved)).histories))
    histories |= {item: outer[item] for item in body.items}
    forward = {x: builder.item(prim.take_spans(history, [backwards])) for x, history in histories.items()}
    forward |= {x: outer[x] for x in body.constants} | {body.step: taken - 1 - builder.step}
    split = len(carries) + len(constants)
    _, finals, stacked = loop.results(builder.close(computed[:split], computed[split:], opened=forward))

    gradients = dict(zip([*carries, *constants], finals))
    if body.truncate is not None:
        gradients |= {x: apply("where", count < taken, 0, gradients[x]) for x in carries}
    for item, rows in zip(items, stacked):
        gradients[item] = prim.place(prim.filled_like(outer[item], 0, rows.dtype), rows, [backwards], "add")
    return {k: gradients[x] for k, x in enumerate(body.placeholders) if x in gradients}


def _on_a_path(
    body: loop.Body, cotangents: Mapping[int, Variable], wanted: Sequence[bool]
) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """The constants, carries and items that lie between a wanted operand and a result with a cotangent."""
    reach = loop.reach(body, differentiable_operands)
    bits = {x: 1 << k for k, x in enumerate(body.placeholders)}
    sources = sum(bit for bit, is_wanted in zip(bits.values(), wanted) if is_wanted)
    depends_on = bits | dict(zip(body.carries, reach[1:]))

    def lies_between(x: Variable) -> bool:
        return bool(depends_on[x] & sources) and any(reach[k] & bits[x] for k in cotangents)

    carries = [x for x in body.carries if x.dtype in FLOATS and lies_between(x)]
    return list(filter(lies_between, body.constants)), carries, list(filter(lies_between, body.items))


def _always_computed(outputs: Sequence[Variable]) -> set[Variable]:
    order = walk(outputs)
    return set(order).difference(branches.guards(outputs, order, lambda node: node.operands))


def _values_to_save(body: loop.Body, backward: Sequence[Variable]) -> list[Variable]:
    """The carries and costly forward values from which the `backward` step can compute the rest."""
    forward = _always_computed(body.computed)
    needed = forward | _always_computed(backward)
    changing, forward_only = {body.step, *body.carries, *body.items}, set(body.placeholders)
    for node in walk(backward):
        if node.op is not Op.INPUT and all(operand in forward_only for operand in node.operands):
            forward_only.add(node)
        if any(operand in changing for operand in node.operands) or prim.runs_python(node):
            changing.add(node)
    irregular = loop.stepwise_shapes(body, backward)
    carries = set(body.carries)

    def is_saved(node: Variable) -> bool:
        if node in carries:
            return True
        if node not in changing or node not in forward_only or node in irregular or node not in needed:
            return False
        if node.op is Op.RESULT:  # of a nested loop, or of its twin that saves values in turn
            return node.ndim == 0 or node.attr <= len(node.operands[0].attr.carries)
        if node.op is Op.GATHER:
            return node in forward and node.operands[0] in changing
        is_costly = node.op is Op.ELEMENTWISE and OPS[node.attr].cost >= WORTH_SAVING
        return is_costly or node.op in (Op.MATMUL, Op.REDUCE, Op.LIBRARY)

    return list(filter(is_saved, toposort(backward, lambda node: () if is_saved(node) else node.operands)))
