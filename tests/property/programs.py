"""Random programs, as Python source that runs in either of the namespaces.

Each line is run on NumPy as it is drawn, so that later lines can depend on its shape and dtype.
"""

import copy
import math
import warnings
from typing import NamedTuple

import numpy as np

from property.namespaces import NUMPY

DTYPES = ("float32",) * 5 + ("float64",) * 3 + ("bool", "int8", "uint8", "int16", "int32", "uint32", "int64")
LARGEST_VALUE = 2000  # keeps whole-number arithmetic exact in float32


class Term(NamedTuple):
    """An expression. It is `exact` if no rounding went into it, so that it may be compared or used as an index."""

    text: str
    exact: bool = True


class Style(NamedTuple):
    """What programs are drawn from. `nesting` is the weight of a scan among the operations of a step."""

    operations: list
    most_lines: int = 14
    nesting: int = 1
    ranks: tuple = (0, 1, 1, 2, 2, 2, 3)
    sizes: tuple = (0, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 17, 33, 70, 301, 20011)
    dtypes: tuple = DTYPES


class Program:
    """With `smooth`, data are float64 reals and every step is differentiable there; otherwise small whole numbers."""

    def __init__(self, rng, most_elements, smooth, style):
        self.rng, self.most_elements, self.smooth, self.style = rng, most_elements, smooth, style
        self.data = np.random.default_rng(rng.randrange(2**32))
        self.sizes = [rng.choice(style.sizes[smooth:]) for _ in range(3)]
        self.values, self.inputs, self.lines, self.terms = dict(NUMPY), {}, [], []
        self.has_special_values = not smooth and rng.random() < 0.3

    def __repr__(self):
        declared = [f"# {name}: {array.dtype}{array.shape}" for name, array in self.inputs.items()]
        return "\n".join(["", *declared, *self.lines])

    def value(self, term):
        with np.errstate(all="ignore"):
            return np.asarray(eval(term.text, self.values))

    def shape(self):
        shape = [self.rng.choice(self.sizes) for _ in range(self.rng.choice(self.style.ranks))]
        while math.prod(max(n, 1) for n in shape) > self.most_elements:
            shape[shape.index(max(shape))] = self.rng.choice([2, 3, 6])
        return tuple(shape)

    def declare(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = np.asarray(array)
        return Term(name, not (self.smooth and array.dtype.kind == "f"))

    def input(self, shape, dtype=None):
        dtype = "float64" if self.smooth else dtype or self.rng.choice(self.style.dtypes)
        array = self.data.normal(size=shape) if self.smooth else self.data.integers(-3, 4, shape)
        array = np.array(np.abs(array) if str(dtype)[0] == "u" else array, dtype)
        if self.has_special_values and array.dtype.kind == "f" and array.size:
            array.flat[self.data.integers(array.size, size=2)] = self.data.choice([np.nan, np.inf, -np.inf], 2)
        if array.ndim and self.rng.random() < 0.3:
            array = (
                np.repeat(array[::-1].T, 2, axis=0).T[::-1, ..., ::2] if array.ndim > 1 else np.repeat(array, 2)[::2]
            )
        return self.declare(array)

    def pick(self):
        if not self.terms or self.rng.random() < 0.1:
            return self.input(self.shape())
        return self.rng.choice(self.terms[-3:] if self.rng.random() < 0.7 else self.terms)

    def broadcasting(self, term):
        units = [str(axis) for axis, n in enumerate(self.value(term).shape) if n == 1]
        return term._replace(text=f"unit({term.text}, {', '.join(units)})") if units else term

    def partner(self, shape, dtype=None, whole=False):
        """A term that broadcasts to `shape`, or if `whole` has it."""

        def fits(array):
            is_smaller = array.ndim <= len(shape) and all(a in (1, b) for a, b in zip(array.shape[::-1], shape[::-1]))
            return (array.shape == tuple(shape) if whole else is_smaller) and dtype in (None, array.dtype.name)

        if (known := [term for term in self.terms if fits(self.value(term))]) and self.rng.random() < 0.7:
            return self.broadcasting(self.rng.choice(known))
        if not whole:
            shape = [n if self.rng.random() < 0.7 else 1 for n in shape][self.rng.choice([0, 0, 1]) :]
        return self.input(tuple(shape), dtype)

    def grow(self, count, operations):
        """Add up to `count` lines. One that NumPy refuses, or whose result is too large, is dropped."""
        for _ in range(count):
            x = self.pick()
            try:
                term = self.rng.choice(operations)(self, x, self.value(x))
                value = term and self.value(term)
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            if term and value.size <= self.most_elements and value.ndim <= 4 and is_modest(value):
                self.assign(term)

    def assign(self, term):
        name = f"v{len(self.values)}"
        self.values[name] = self.value(term)
        self.lines.append(f"{name} = strong({term.text})")
        self.terms.append(Term(name, term.exact))
        return self.terms[-1]

    def run(self, namespace, inputs, names):
        values = namespace | inputs
        with np.errstate(all="ignore"):
            exec("\n".join(self.lines), values)
        return [values[name] for name in names]

    def rerun(self, inputs):
        """The program with the values that it has on NumPy for other inputs, or None if it is not meant for them."""
        other = copy.copy(self)
        other.values = NUMPY | inputs
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
                exec("\n".join(self.lines), other.values)
        except (ValueError, IndexError, RuntimeWarning):
            return None
        arrays = [x for value in other.values.values() for x in (value if isinstance(value, list) else [value])]
        return other if all(is_modest(x) for x in arrays if isinstance(x, np.ndarray)) else None


def is_modest(value):
    return value.dtype.kind != "f" or np.abs(value[np.isfinite(value)]).max(initial=0) <= LARGEST_VALUE
