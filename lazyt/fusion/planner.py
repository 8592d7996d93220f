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
from lazyt.fusion.hints import CACHED, Hints
from lazyt.fusion.index import ZERO, Atom, Index, Symbol, product
from lazyt.fusion.kernel import Buffer, View
from lazyt.fusion.layouts import strided_view
from lazyt.fusion.residency import resident_loops
from lazyt.fusion.schedule import Copy, Launch, Loop, Program, Provenance, Result, Step, Target, all_steps
from lazyt.fusion.shapes import Inference, Shape, Shapes
from lazyt.fusion.tailor import tailor
from lazyt.fusion.transforms import kernel_for
from lazyt.rewrite import defer_branches, finish, optimise
from lazyt.rewrite.halves import in_float32
from lazyt.rewrite.sequencing import sequenced
from lazyt.rewrite.transposes import as_stored, in_memory_order, is_turned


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
    leaves = _validated(graph, leaf_shapes, Inference(hints, value_of, validating=True))
    views = {x: View.whole(Buffer(x.dtype, product(shape), x.name), shape) for x, shape in leaves.items()}
    orders = {}
    for x, strides in leaf_strides.items():
        views[x], orders[x] = strided_view(x, leaves[x], strides, hints)
    # As in NumPy, the outputs of a call with a transposed argument may be transposed too.
    free = len(graph.outputs) - len(graph.updated) if any(map(is_turned, orders.values())) else 0
    computed = in_memory_order(graph.optimised, orders)
    inference = Inference(hints, value_of)
    reasons: dict[Body, str] = {}
    if any(node.op in (Op.LOOP, Op.LIBRARY, Op.IFELSE) for node in walk(computed)):
        survey = Inference(hints, value_of, surveying=True)
        tailored = tailor(computed, Shapes(survey, leaves), target)
        computed = finish(computed if all(map(operator.is_, tailored, computed)) else optimise(tailored))
        (surveyed := Shapes(survey, leaves)).infer(computed)
        inference.tilings = resident_loops(computed, surveyed, target, reasons)
    stored = [as_stored(node) for node in computed[:free]]
    computed[:free] = [node for node, _ in stored]
    (shapes := Shapes(inference, leaves)).infer(computed)

    program, resized = _scheduled(computed, graph.updated, shapes, views, target)
    for result, (_, order) in zip(program.results, stored):
        result.order = order if is_turned(order) else None
    for step in all_steps(program.steps) if reasons else ():
        if isinstance(step, Loop):
            step.reason = reasons.get(step.provenance.nodes[0].attr, "")
    return program, resized


def _validated(graph: Graph, leaf_shapes: Mapping[Variable, Shape], validation: Inference) -> dict[Variable, Shape]:
    """The leaves' shapes in their simplest form, once the graph as the user wrote it is found to accept them."""
    Shapes(validation, dict(leaf_shapes)).infer(defer_branches(graph.outputs))
    same = _unified(validation.equalities, {size.atom for shape in leaf_shapes.values() for size in shape})
    simplest = validation.hints.known_if_tiny
    return {x: tuple(simplest(size.substitute(same)) for size in shape) for x, shape in leaf_shapes.items()}


def _scheduled(
    computed: list[Variable], updated: list[Variable], shapes: Shapes, views: Mapping[Variable, View], target: Target
) -> tuple[Program, list[Variable]]:
    hints = shapes.hints
    program = Program(hints, [view.buffer for view in views.values()], Buffer("int64", ZERO, "errors"))
    outputs = computed[: len(computed) - len(updated)]
    in_place, resized = [], []
    for variable, value in zip(updated, computed[len(outputs) :]):
        if all(map(hints.surely_equal, shapes[variable], shapes[value])):
            in_place.append((value, views[variable].buffer))
        else:
            resized.append(variable)
            outputs.append(value)
    for node in outputs:
        buffer = Buffer(node.dtype, shapes.count(node), node.name)
        program.results.append(Result(buffer, shapes[node], all(map(hints.knows, shapes[node]))))
    pairs = list(zip(outputs, program.results))
    late = [(node, result) for node, result in pairs if not result.is_preallocated]
    copied = [(node, result.buffer) for node, result in pairs if result.is_preallocated] + in_place
    block = Block(program, target, shapes, views, [node for node, _ in late], copied)
    for (_, result), buffer in zip(late, block.result_buffers):
        result.buffer = buffer
    kept = {*program.arguments, *(result.buffer for result in program.results)}
    steps = [_copy_as_kernel(step, hints, target) for step in with_epilogues(block.steps, kept, hints, target)]
    program.steps = bundled(steps, target.bundled_parameters) if target.bundled_parameters else steps
    buffers.allocate(program)
    program.provenance = Provenance(computed)
    return program, resized


def _copy_as_kernel(step: Step, hints: Hints, target: Target) -> Step:
    """As a kernel a copy can share a launch, and a large one gets threads."""
    if isinstance(step, Copy) and (target.bundled_parameters or not hints.at_most(step.count, CACHED)):
        return Launch(kernel_for(step, hints))
    return step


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
