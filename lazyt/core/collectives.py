"""What the compiler knows of routines that all ranks run together. `lazyt.distributed` supplies them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lazyt.core import primitives as prim
from lazyt.core.expr import Op, Variable, walk

if TYPE_CHECKING:
    from torch import Tensor


class DeviceRoutine(prim.PythonRoutine):
    """It works in the device's memory, so nothing passes through the host."""

    def fill(self, out: Tensor, arrays: Sequence[Tensor]) -> None:
        """Write the result into `out`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Collective(DeviceRoutine):
    """Elementwise across ranks, on its first array. No two are equal, as their operands may be so on one rank only.

    `position` is its place among those of one function. One that `is_adjoint` was made by reverse mode.
    """

    is_adjoint: bool = False
    position: int = 0


def is_collective(node: Variable) -> bool:
    return node.op is Op.LIBRARY and isinstance(node.attr.python, Collective)


def run_by(nodes: Iterable[Variable]) -> Iterator[Variable]:
    """Those of `nodes` that are collectives, and the collectives in the bodies of those that are loops."""
    for node in nodes:
        if node.op is Op.LOOP:
            yield from run_by(walk(node.attr.computed))
        elif is_collective(node):
            yield node


def communicates(nodes: Iterable[Variable]) -> bool:
    return next(run_by(nodes), None) is not None
