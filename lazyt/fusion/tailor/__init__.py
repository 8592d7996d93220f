"""Graph-to-graph passes that depend on the call's sizes and on the device."""

from collections.abc import Sequence

from lazyt.core import loop
from lazyt.core.collectives import communicates
from lazyt.core.expr import Op, Variable, walk
from lazyt.core.library_calls import SORTS
from lazyt.core.origins import AscribedTo, derived
from lazyt.fusion.schedule import Target
from lazyt.fusion.shapes import Shapes
from lazyt.fusion.tailor.factorise import inlined
from lazyt.fusion.tailor.motion import with_work_moved_out
from lazyt.fusion.tailor.parallel_time import REMARK, in_parallel_blocks
from lazyt.fusion.tailor.rows import running_along_rows, sorted_inline
from lazyt.fusion.tailor.sinking import with_sequences_made_inside, with_sums_taken_inside
from lazyt.rewrite.loops import read_in_full
from lazyt.scan_module.checkpoints import Checkpointed


def tailor(outputs: Sequence[Variable], shapes: Shapes, target: Target) -> list[Variable]:
    """`shapes` only surveys: it checks nothing."""
    outputs = with_sums_taken_inside(outputs, shapes)
    whole = read_in_full(outputs)
    new: dict[Variable, Variable] = {}
    results: dict[Variable, list[Variable]] = {}
    for node in walk(outputs):
        if node.op is Op.RESULT:
            new[node] = results[node.operands[0]][node.attr]
            continue
        new[node] = node.rebuilt([new[operand] for operand in node.operands])
        if loop.last_row_source(node) and isinstance(history := new[node.operands[0]], Checkpointed):
            new[node] = history.ends[-1]
        elif node.op is Op.LIBRARY and not node.attr.python:
            shapes.infer([new[node]])
            with AscribedTo(node.origin):
                new[node] = (sorted_inline if node.attr.name in SORTS else inlined)(new[node], shapes)
        elif node.op is Op.LOOP:
            kept = {x.attr for x in whole if x.op is Op.RESULT and x.operands[0] is node}
            results[node] = _loop_results(new[node], kept, shapes, target)
    return [new[output] for output in outputs]


def _loop_results(node: Variable, kept: set[int], shapes: Shapes, target: Target) -> list[Variable]:
    shapes.infer([node])
    inside = shapes.loops[node].inside
    body = node.attr.transformed(lambda computed: tailor(computed, inside, target))
    if any(new is not old for new, old in zip(body.computed, node.attr.computed)):
        node = Variable(Op.LOOP, node.operands, body, node.type, node.name, node.origin)
        shapes.infer([node])
    # The other forms depend on sizes, which differ between ranks.
    steps_taken, finals, stacked = (
        loop.results(node) if communicates([node]) else _best_form(node, kept, shapes, target)
    )
    return [steps_taken, *finals, *stacked]


def _best_form(node: Variable, kept: set[int], shapes: Shapes, target: Target) -> loop.Results:
    """The histories at the positions `kept` are read in full."""
    with AscribedTo(node.origin):
        if kept and (made := running_along_rows(node, shapes, target)):
            return made
        shapes.infer([node := with_sequences_made_inside(node, shapes)])
        histories = [row for k, row in enumerate(node.attr.outputs, 1 + len(node.attr.carries)) if k in kept]
        with AscribedTo(derived(node.origin, remark=REMARK)):
            made = in_parallel_blocks(node, histories, shapes, target)
        return made or with_work_moved_out(node, histories, shapes, target) or loop.results(node)
