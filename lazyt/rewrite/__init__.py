"""Graph-to-graph passes. They hold for all sizes, and never drop a NaN or an inf."""

from collections.abc import Sequence

from lazyt.expr import Variable
from lazyt.rewrite import algebra, loops
from lazyt.rewrite.driver import Rewriter


def optimise(outputs: Sequence[Variable]) -> list[Variable]:
    return loops.prune(Rewriter(algebra.RULES)(loops.merge_twins(outputs)))
