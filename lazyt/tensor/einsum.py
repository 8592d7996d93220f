"""Einstein summation, as diagonals, sums and batched matrix products."""

import itertools
import operator
import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from lazyt.core import primitives as prim
from lazyt.core.expr import Variable, describe
from lazyt.core.scalar_ops import convert, promoted
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tensor.products import Term, common_size, contract

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def einsum(subscripts: Any, *operands: Any, optimize: Any = True) -> Variable:
    """NumPy's einsum, with subscripts as a string or as lists between the operands.

    Operands are always contracted in pairs, those that leave the fewest axes first; `optimize` changes nothing.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_lists([subscripts, *operands])
    arrays = [as_tensor_variable(x) for x in operands]
    inputs, output = _parse(subscripts, arrays)
    element = promoted(arrays)
    terms = [_without_unit_axes(_diagonal(Term(convert(x, element), labels))) for x, labels in zip(arrays, inputs)]

    def needed_beyond(*chosen: int) -> set[Hashable]:
        return set(output).union(*(term.labels for k, term in enumerate(terms) if k not in chosen))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """Sizes are not known yet, so each axis counts the same: first the growth in memory, then the work."""
        a, b = (set(terms[k].labels) for k in pair)
        return len((a | b) & needed_beyond(*pair)) - max(len(a), len(b)), len(a | b)

    terms = [term.summed(needed_beyond(k)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[first] = contract(terms[first], terms[second], needed_beyond(first, second))
        del terms[second]
    return terms[0].arranged(output)


def _from_lists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """From `operand, [0, 1], operand, [1, 2]` and perhaps a last list for the output."""

    def spelled(labels: Any) -> str:
        if not isinstance(labels, list | tuple):
            raise TypeError(f"einsum takes a string first, or else a list of integers after each operand: {labels!r}")
        if any(k is not ... and not 0 <= operator.index(k) < len(_LETTERS) for k in labels):
            raise ValueError(f"einsum's subscripts must be from 0 to {len(_LETTERS) - 1}, got {labels}")
        return "".join("..." if k is ... else _LETTERS[k] for k in labels)

    inputs = ",".join(map(spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{spelled(arguments[-1])}", tuple(arguments[:-1:2])
    return inputs, tuple(arguments[::2])


def _parse(subscripts: str, arrays: Sequence[Variable]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """Labels for the axes of each operand and of the result. Those of an ellipsis are negative numbers."""

    def wrong(reason: str) -> ValueError:
        return ValueError(f"einsum {subscripts!r}: {reason}")

    def labels(text: str, unnamed: int) -> list[Hashable]:
        before, ellipsis, after = text.partition("...")
        return [*before, *range(-unnamed if ellipsis else 0, 0), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    for text in (*texts, right):
        if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text):
            raise wrong(f"{text!r} must be letters, with at most one '...'")
    if len(texts) != len(arrays):
        raise wrong(f"there are subscripts for {len(texts)} operands, but {len(arrays)} were given")
    unnamed = [x.ndim - len(text.replace("...", "")) for text, x in zip(texts, arrays)]
    for text, x, count in zip(texts, arrays, unnamed):
        if count < 0 or (count and "..." not in text):
            raise wrong(f"{text!r} does not fit {describe(x)}, which has {x.ndim} dimensions")
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    for letter in filter(str.isalpha, right):
        if letter not in uses:
            raise wrong(f"the output's {letter!r} is in no operand")
        if right.count(letter) > 1:
            raise wrong(f"the output repeats {letter!r}")
    if max(unnamed) and "..." not in right:
        raise wrong("the output needs a '...' for the axes that the operands' '...' stands for")
    return list(map(labels, texts, unnamed)), labels(right, max(unnamed))


def _diagonal(term: Term) -> Term:
    """One axis for each label that is repeated."""
    for label, count in Counter(term.labels).items():
        for _ in range(count - 1):
            x, axes = term.value, [axis for axis, other in enumerate(term.labels) if other == label][:2]
            value = prim.gather(x, axes, [prim.iota(common_size((x, axes[0]), (x, axes[1])))] * 2)
            value = prim.with_pattern(value, [all(x.broadcastable[axis] for axis in axes), *value.broadcastable[1:]])
            term = Term(value, [label, *(term.labels[axis] for axis in prim.other_axes(x, axes))])
    return term


def _without_unit_axes(term: Term) -> Term:
    """An axis known to have size 1 broadcasts, which is the same as not having its label."""
    labels = [label for label, is_unit in zip(term.labels, term.value.broadcastable) if not is_unit]
    return Term(term.arranged(labels), labels)
