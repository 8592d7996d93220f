"""Plans a whole function for the sizes of one call."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lazyt.core.expr import Op, Variable, walk
from lazyt.core.loop import Body
from lazyt.fusion import buffers
from lazyt.fusion.block import Block
from lazyt.fusion.bundles import bundled
from lazyt.fusion.epilogues import with_epilogues
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ZERO, Atom, Index, Symbol, product
from lazyt.fusion.kernel import Buffer, View
from lazyt.fusion.layouts import strided_view
from lazyt.fusion.residency import resident_loops
from lazyt.fusion.schedule import Loop, Program, Provenance, Result, Target, all_steps
from lazyt.fusion.shapes import Inference, Shape, Shapes
from lazyt.fusion.tailor import tailor
from lazyt.rewrite import defer_branches, finish, optimise
from lazyt.rewrite.halves import in_float32
from lazyt.rewrite.sequencing import sequenced
from lazyt.rewrite.transposes import Order, in_memory_order, restored


@dataclass
class Graph:
    """A function of `leaves`: its outputs, then a new value for each of `updated`."""

    leaves: list[Variable]
    updated: list[Variable]
    outputs: list[Variable]

    @functools.cached_property
    def optimised(self) -> list[Variable]:
        return optimise(sequenced(in_float32(self.outputs)))


def plan(
    graph: Graph,
    leaf_shapes: Mapping[Variable, Shape],
    leaf_strides: Mapping[Variable, Shape],
    hints: Hints,
    value_of: Callable[[Variable], Index],
    target: Target,
) -> tuple[Program, list[Variable]]:
    """The program, and the updated variables that change shape: their new values follow the outputs as results.

    The leaves that have strides are not contiguous.
    """
    validation = Inference(hints, value_of, validating=True)
    Shapes(validation, dict(leaf_shapes)).infer(defer_branches(graph.outputs))
    same = _unified(validation.equalities, {size.atom for shape in leaf_shapes.values() for size in shape})
    leaves = {
        x: tuple(hints.known_if_tiny(size.substitute(same)) for size in shape) for x, shape in leaf_shapes.items()
    }
    views = {x: View.whole(Buffer(x.dtype, product(shape), x.name), shape) for x, shape in leaves.items()}
    orders = {}
    for x, strides in leaf_strides.items():
        views[x], orders[x] = strided_view(x, leaves[x], strides, hints)
    computed, result_orders = _in_memory_order(graph, orders)
    inference = Inference(hints, value_of)
    reasons: dict[Body, str] = {}
    if any(node.op in (Op.LOOP, Op.LIBRARY, Op.IFELSE) for node in walk(computed)):
        survey = Inference(hints, value_of, surveying=True)
        tailored = tailor(computed, Shapes(survey, leaves), target)
        computed = finish(computed if all(map(operator.is_, tailored, computed)) else optimise(tailored))
        (surveyed := Shapes(survey, leaves)).infer(computed)
        inference.tilings = resident_loops(computed, surveyed, target, reasons)
    shapes = Shapes(inference, leaves)
    shapes.infer(computed)

    program = Program(hints, [view.buffer for view in views.values()], Buffer("int64", ZERO, "errors"))
    outputs = computed[: len(computed) - len(graph.updated)]
    in_place, resized = [], []
    for variable, value in zip(graph.updated, computed[len(outputs) :]):
        if all(map(hints.surely_equal, shapes[variable], shapes[value])):
            in_place.append((value, views[variable].buffer))
        else:
            resized.append(variable)
            outputs.append(value)
    for k, node in enumerate(outputs):
        is_known = all(map(hints.knows, shapes[node]))
        buffer = Buffer(node.dtype, shapes.count(node), node.name)
        program.results.append(Result(buffer, shapes[node], is_known, result_orders.get(k)))
    pairs = list(zip(outputs, program.results))
    late = [(node, result) for node, result in pairs if not result.is_preallocated]
    copied = [(node, result.buffer) for node, result in pairs if result.is_preallocated] + in_place
    block = Block(program, target, shapes, views, [node for node, _ in late], copied)
    for (_, result), buffer in zip(late, block.result_buffers):
        result.buffer = buffer
    kept = {*program.arguments, *(result.buffer for result in program.results)}
    program.steps = bundled(with_epilogues(block.steps, kept, hints, target), hints, target.bundled_parameters)
    buffers.allocate(program)
    program.provenance = Provenance(computed)
    for step in all_steps(program.steps) if reasons else ():
        if isinstance(step, Loop):
            step.reason = reasons.get(step.provenance.nodes[0].attr, "")
    return program, resized


def _in_memory_order(graph: Graph, orders: Mapping[Variable, Order]) -> tuple[list[Variable], dict[int, Order]]:
    """As in NumPy, the outputs of a call with a transposed argument may be transposed too."""

    def is_turned(order: Order) -> bool:
        return order != tuple(sorted(order))

    turned = in_memory_order(graph.optimised, orders)
    free = len(turned) - len(graph.updated) if any(map(is_turned, orders.values())) else 0
    kept = {k: order for k, (_, order) in enumerate(turned[:free]) if is_turned(order)}
    return [node if k in kept else restored(node, order) for k, (node, order) in enumerate(turned)], kept


def _unified(equalities: Sequence[Index], sizes: set[Atom | None]) -> dict[Atom, Index]:
    """Express the leaves' sizes by as few symbols as the equalities allow, so that equal sizes look equal."""
    same: dict[Atom, Index] = {}
    for difference in dict.fromkeys(equalities):
        difference = difference.substitute(same)
        for symbol in reversed(difference.symbols):
            sign = difference.coefficient(symbol).number
            if isinstance(symbol, Symbol) and symbol in sizes and sign in (1, -1):
                value = symbol.index - difference * sign
                if symbol not in value.atoms:
                    same = {other: old.substitute({symbol: value}) for other, old in same.items()} | {symbol: value}
                    break
    return same
