"""`all_reduce`: its buckets, its routine and its derivatives."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

from lazyt.core import primitives as prim
from lazyt.core import trees
from lazyt.core.collectives import Collective
from lazyt.core.dtypes import FLOATS, computed_in
from lazyt.core.expr import Variable, describe
from lazyt.distributed.group import has_group, together, world_size
from lazyt.tensor.convert import as_tensor_variable


def all_reduce(values: Any, op: str = "sum") -> Any:
    """The elementwise "sum" or "mean" over all ranks of a variable, or of each in nested lists, tuples and dicts.

    The variables of one call share a collective for each dtype. A gradient through it is that of the sum of all
    ranks' costs. If there is no process group when the graph is built, it adds nothing to the graph.
    """
    if op not in ("sum", "mean"):
        raise ValueError(f'op must be "sum" or "mean", not {op!r}')
    leaves: list[Any] = []
    structure = trees.flatten(values, lambda x: not isinstance(x, list | tuple | dict), leaves)
    variables = [as_tensor_variable(x) for x in leaves]
    for x in variables:
        if x.dtype == "bool":
            raise TypeError(f"all_reduce adds numbers, but {describe(x)} is bool: cast it to count the ranks")
    if has_group():
        results = [_finished(total, x, op) for total, x in zip(_totals(variables), variables)]
    else:
        results = [x / 1 if op == "mean" and x.dtype not in FLOATS else x for x in variables]
    return trees.unflatten(structure, iter(results))


def _totals(variables: Sequence[Variable]) -> list[Variable]:
    """Halves would round at each rank, and the libraries lack some integer types, so both travel widened."""
    buckets: dict[str, list[Variable]] = defaultdict(list)
    for x in dict.fromkeys(variables):
        buckets[computed_in(x.dtype) if x.dtype in FLOATS else "int64"].append(x)
    totals: dict[Variable, Variable] = {}
    for dtype, bucket in buckets.items():
        totals |= zip(bucket, _summed_as_one([prim.cast(x, dtype) for x in bucket]))
    return [totals[x] for x in variables]


def _summed_as_one(bucket: Sequence[Variable]) -> list[Variable]:
    if len(bucket) == 1:
        return [_summed(bucket[0])]
    pieces = [x.flatten() for x in bucket]
    joined, start, totals = _summed(prim.concat(pieces, 0)), prim.fixed_size(0), []
    for x, piece in zip(bucket, pieces):
        flat = prim.take_spans(joined, [prim.run(0, start, prim.size(piece, 0))])
        totals.append(prim.reshape(flat, prim.sizes(x)))
        start += prim.size(piece, 0)
    return totals


def _finished(total: Variable, x: Variable, op: str) -> Variable:
    """With the type that a single process gives, so that a sum of sizes, say, widens no float."""
    if op == "mean" and x.dtype not in FLOATS:
        return total / world_size()
    result = total / world_size() if op == "mean" else total
    return result if result.type == x.type else prim.elementwise("cast", [result], *x.type.element)


def _summed(x: Variable, is_adjoint: bool = False) -> Variable:
    return prim.python_call("all_reduce", _Sum(is_adjoint), [x], prim.sizes(x), x.type.strong())


class _Sum(Collective):
    """As a linear map on the arrays of all ranks, it is its own transpose."""

    def fill(self, out: Tensor, arrays: Sequence[Tensor]) -> None:
        what = f"all_reduce {self.position} of its function, on {out.dtype}{list(out.shape)}"
        together(dist.all_reduce, out.copy_(arrays[0]), what)

    def pull_back(self, node: Variable, g: Variable) -> list[Variable]:
        return [_summed(g, is_adjoint=True)]

    def push_forward(self, node: Variable, tangents: Sequence[Variable | None]) -> Variable | None:
        return None if tangents[0] is None else _summed(tangents[0], self.is_adjoint)
