"""Reductions that only look for an element, as argmax, any and all do. Most steps find none, and can skip the rest."""

from typing import NamedTuple

from lazyt.fusion.index import Index
from lazyt.fusion.kernel import Store, Value, neutral, ordered_values
from lazyt.fusion.nest import Pass, within

MOST_PARTS = 30


class Search(NamedTuple):
    """Only an element whose `condition` is as `wanted` counts. The result is the least `place`, if there is one."""

    condition: Value
    wanted: bool
    place: Index | None


def search_in(reduction: Value) -> Search | None:
    (term,), (combine, _) = reduction.operands, reduction.attr
    if term.op == "cast" and term.operands[0].dtype == "bool" and combine in ("maximum", "minimum"):
        return Search(term.operands[0], combine == "maximum", None) if term.dtype == "uint8" else None
    if (term.op, term.dtype, combine) == ("where", "int64", "minimum") and term.operands[2] is neutral(
        combine, "int64"
    ):
        return Search(term.operands[0], True, _polynomial(term.operands[1]))
    return None


def _polynomial(place: Value) -> Index:
    """As far as it is made of positions and sizes, which cannot overflow."""
    parts = ordered_values([place])
    if not place.operands or any(x.op not in ("add", "multiply", "index", "const") for x in parts):
        return place.as_index()
    if len(parts) > MOST_PARTS or any(x.op == "const" and x.attr not in range(2**31) for x in parts):
        return place.as_index()
    x, y = map(_polynomial, place.operands)
    return x + y if place.op == "add" else x * y


def ends_when_found(loop: Pass) -> bool:
    if len(loop.reductions) != 1 or loop.kept or any(isinstance(statement, Store) for statement in within(loop.body)):
        return False
    search = search_in(loop.reductions[0])
    return search is not None and (search.place is None or search.place.stride(loop.axis) == 1)
