"""Integer polynomials over symbols and loop axes: every size, stride and offset is one."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

NO_AXES: frozenset[Axis] = frozenset()
_serials = itertools.count()


class Atom:
    """A factor of a polynomial. `axes` are the loop axes that it varies with."""

    def __init__(self, axes: frozenset[Axis] = NO_AXES) -> None:
        self.serial = next(_serials)
        self.axes = axes

    @property
    def index(self) -> Index:
        return Index({(self,): 1})


class Symbol(Atom):
    """An integer that the host knows. One found only while the call runs has `probes`: likely values, for planning."""

    def __init__(self, name: str, probes: tuple[Index, Index] | None = None) -> None:
        super().__init__()
        self.name = name
        self.probes = probes


class Axis(Atom):
    """A loop over range(extent).

    The extent may vary with another axis, up to `bound`. `tiny` is the extent if it is small enough to unroll.
    An `ordered` axis takes its steps one at a time.
    """

    def __init__(
        self, extent: Index, bound: Index | None = None, tiny: int | None = None, ordered: bool = False
    ) -> None:
        super().__init__(extent.axes | {self})
        self.extent = extent
        self.bound = extent if bound is None else bound
        self.tiny = tiny
        self.ordered = ordered


FUNCTIONS: dict[str, Callable[[int, int], int]] = {"min": min, "max": max, "floordiv": lambda a, b: a // b if b else 0}


class Call(Atom):
    """One of FUNCTIONS. Where it varies with an axis, the arguments of floordiv are not negative."""

    def __init__(self, function: str, left: Index, right: Index) -> None:
        super().__init__(left.axes | right.axes)
        self.function = function
        self.arguments = left, right


_calls: weakref.WeakValueDictionary[tuple[str, Index, Index], Call] = weakref.WeakValueDictionary()

Monomial = tuple[Atom, ...]


def _serial(atom: Atom) -> int:
    return atom.serial


class Index:
    """A sum of products of atoms, with integer coefficients. Equal polynomials compare equal."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @staticmethod
    def of(value: Index | int) -> Index:
        return value if isinstance(value, Index) else Index({(): value} if value else {})

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[Monomial, int]]]:
        return Index, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self.terms == other.terms if isinstance(other, Index) else self.number == other

    def __add__(self, other: Index | int) -> Index:
        return _collected(itertools.chain(self.terms.items(), Index.of(other).terms.items()))

    def __mul__(self, other: Index | int) -> Index:
        products = itertools.product(self.terms.items(), Index.of(other).terms.items())
        return _collected((tuple(sorted(a + b, key=_serial)), m * n) for (a, m), (b, n) in products)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return Index({monomial: -coefficient for monomial, coefficient in self.terms.items()})

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Index | int) -> Index:
        divisor = Index.of(other)
        if len(divisor.terms) != 1:
            return ONE if self == divisor and divisor.terms else call("floordiv", self, divisor)
        ((factors, scale),) = divisor.terms.items()
        whole, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if coefficient % scale == 0 and (remaining := _without(monomial, factors)) is not None:
                whole[remaining] = coefficient // scale
            else:
                rest[monomial] = coefficient
        remainder = Index(rest)
        if not rest or (isinstance(remainder.atom, Axis) and remainder.atom.extent == divisor):
            return Index(whole)
        return call("floordiv", self, divisor) if self.axes else Index(whole) + call("floordiv", remainder, divisor)

    def __mod__(self, other: Index | int) -> Index:
        return self - self // other * other  # in this form, flattening an unflattened index cancels exactly

    @property
    def number(self) -> int | None:
        """The value, if this is a constant."""
        return self.terms.get(()) if len(self.terms) == 1 else None if self.terms else 0

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is just one."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return monomial[0] if len(monomial) == 1 and coefficient == 1 else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """All atoms, those inside calls too, oldest first."""
        found = {atom for monomial in self.terms for atom in monomial}
        for atom in list(found):
            if isinstance(atom, Call):
                found.update(*(argument.atoms for argument in atom.arguments))
        return tuple(sorted(found, key=_serial))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return NO_AXES.union(*(atom.axes for monomial in self.terms for atom in monomial))

    @property
    def symbols(self) -> list[Symbol]:
        return [atom for atom in self.atoms if isinstance(atom, Symbol)]

    def coefficient(self, atom: Atom) -> Index:
        """The factor of `atom` in the terms that have it directly."""
        divided = ((_without(monomial, (atom,)), n) for monomial, n in self.terms.items() if atom in monomial)
        return Index(dict(divided))  # type: ignore[arg-type]

    def stride(self, axis: Axis) -> Index | None:
        """How much one step along `axis` adds, or None if that varies."""
        stride = self.coefficient(axis)
        rest = (atom for monomial in self.terms for atom in monomial if atom is not axis)
        return None if axis in stride.axes or any(axis in atom.axes for atom in rest) else stride

    def substitute(self, values: Mapping[Atom, Index]) -> Index:
        if not any(atom in values for atom in self.atoms):
            return self

        def replaced(atom: Atom) -> Index:
            if isinstance(atom, Call) and atom not in values:
                left, right = (argument.substitute(values) for argument in atom.arguments)
                return left // right if atom.function == "floordiv" else call(atom.function, left, right)
            return values.get(atom, atom.index)

        return total(product(map(replaced, monomial)) * n for monomial, n in self.terms.items())

    def evaluate(self, values: Mapping[Symbol, int]) -> int:
        result = 0
        for monomial, term in self.terms.items():
            for atom in monomial:
                if isinstance(atom, Call):
                    left, right = atom.arguments
                    term *= FUNCTIONS[atom.function](left.evaluate(values), right.evaluate(values))
                else:
                    term *= values[atom]  # type: ignore[index]
            result += term
        return result

    def number_given(self, values: Mapping[Symbol, int]) -> int | None:
        """The value, if `values` settle it."""
        is_settled = all(atom in values or isinstance(atom, Call) for atom in self.atoms)
        return self.evaluate(values) if is_settled else None

    def ordered_terms(self) -> list[tuple[Monomial, int]]:
        """Terms that vary with fewer and outer axes first, so that compilers can hoist the partial sums."""

        def depth(term: tuple[Monomial, int]) -> list[int]:
            axes = sorted((axis.serial for atom in term[0] for axis in atom.axes), reverse=True)
            return [len(axes), *axes, *map(_serial, term[0])]

        return sorted(self.terms.items(), key=depth)

    def format(self, spell: Callable[[Atom], str]) -> str:
        """As a Python expression."""
        text = ""
        for monomial, n in self.ordered_terms():
            factors = [*map(spell, monomial), *([str(abs(n))] if abs(n) != 1 or not monomial else [])]
            text += (" - " if n < 0 else " + ") + " * ".join(factors)
        return "0" if not text else text[3:] if text[1] == "+" else "-" + text[3:]

    def __repr__(self) -> str:
        return self.format(lambda atom: getattr(atom, "name", f"{type(atom).__name__}{atom.serial}"))


ZERO, ONE = Index.of(0), Index.of(1)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Index:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return Index({monomial: coefficient for monomial, coefficient in sums.items() if coefficient})


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def call(function: str, left: Index | int, right: Index | int) -> Index:
    left, right = Index.of(left), Index.of(right)
    if left.number is not None and right.number is not None:
        return Index.of(FUNCTIONS[function](left.number, right.number))
    if function != "floordiv" and (gap := (left - right).number) is not None:
        return left if (gap < 0) == (function == "min") else right
    return _calls.setdefault((function, left, right), Call(function, left, right)).index


def total(terms: Iterable[Index]) -> Index:
    return _collected(item for term in terms for item in term.terms.items())


def product(factors: Iterable[Index]) -> Index:
    return math.prod(factors, start=ONE)
