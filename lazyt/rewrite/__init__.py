"""Graph-to-graph passes. They hold for all sizes, and never drop a NaN or an inf."""

from collections.abc import Sequence

from lazyt.core.expr import Op, Variable
from lazyt.rewrite import algebra, loops
from lazyt.rewrite.driver import Rewriter
from lazyt.rewrite.laziness import defer_branches
from lazyt.rewrite.stability import stable_form

_RULES = algebra.RULES | {Op.ELEMENTWISE: [*algebra.RULES[Op.ELEMENTWISE], stable_form]}


def optimise(outputs: Sequence[Variable]) -> list[Variable]:
    return loops.prune(Rewriter(_RULES)(loops.merge_twins(outputs)), trim=False)


def finish(outputs: Sequence[Variable]) -> list[Variable]:
    """The passes that settle what loops store and when branches run. No other pass may follow them."""
    return defer_branches(loops.share_histories(loops.prune(outputs, trim=True)))
