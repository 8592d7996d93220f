"""Views: lazy arrays that see writes to their base, and pass their own writes on to it.

Where a view's elements lie in its base is left to NumPy. Each has a `model`: the same view of a NumPy array of
bytes that are never read or written. So a view of a view refers to the base alone, however long the chain.
"""

from typing import Any

import numpy as np

from lazyt import tensor
from lazyt.core import primitives as prim
from lazyt.core.expr import Variable
from lazyt.lazy import indexing
from lazyt.lazy.array import LazyArray, asarray, is_data
from lazyt.lazy.calls import Role, as_lazy, record, role_of
from lazyt.lazy.tape import Entry


class View(LazyArray):
    """`known` is its value for as long as the base's is `source`. A plain index of the base has its `selection`."""

    __slots__ = ("known", "model", "root", "selection", "source")

    def __init__(
        self, parent: LazyArray, entry: Entry, model: np.ndarray, selection: indexing.Selection | None = None
    ) -> None:
        self.root: LazyArray = parent.root if isinstance(parent, View) else parent
        self.selection = selection if parent is self.root else None
        self.known, self.source, self.model = entry, self.root.entry, model

    @property
    def base(self) -> LazyArray:
        return self.root

    @property
    def shape(self) -> tuple[int, ...]:
        return self.model.shape

    @property
    def entry(self) -> Entry:  # type: ignore[override]
        if (source := self.root.entry) is not self.source:
            if self.selection:
                self.known = indexing.read(source, self.selection)
            else:
                self.known = record(_gathered, self.root, self._layout(), self.shape).entry
            self.source = source
        return self.known

    def assign(self, entry: Entry) -> None:
        if not self.model.flags.writeable:
            raise ValueError("this view is read-only, as NumPy's is: write to a .copy() of it")
        value = LazyArray(entry)
        if self.selection:
            self.root.assign(indexing.write(self.root.entry, self.selection, value))
        else:
            self.root.assign(record(_scattered, self.root, self._layout(), value).entry)

    def _layout(self) -> np.ndarray:
        """The offset and the strides, in elements of the base."""
        return np.array([_address(self.model) - _address(self.model.base), *self.model.strides], np.int64)


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]


def _positions(layout: Variable, shape: Any) -> Variable:
    positions = layout[0]
    for axis, size in enumerate(shape):
        positions = positions + layout[1 + axis] * prim.along(tensor.creation.arange(size), axis, len(shape))
    return positions


def _gathered(x: Variable, layout: Variable, shape: tuple[int, ...]) -> Variable:
    return x.flatten()[_positions(layout, shape)]


def _scattered(x: Variable, layout: Variable, value: Variable) -> Variable:
    return tensor.set_subtensor(x.flatten()[_positions(layout, prim.sizes(value))], value).reshape(prim.sizes(x))


def model_of(x: LazyArray) -> np.ndarray:
    return x.model if isinstance(x, View) else np.empty(x.shape, np.int8)


def _is_single_bool(key: Any) -> bool:
    """A mask with no axes, which adds an axis of size 1 or 0."""
    return isinstance(key, LazyArray | np.ndarray) and key.dtype == bool and not key.ndim


def get_item(x: LazyArray, key: Any) -> Any:
    """`x[key]`."""
    if (role := role_of(key)) is Role.SYMBOLIC:
        return tensor.subtensor(x, key)
    key = key if role is Role.OTHER else as_lazy(key)
    if _is_single_bool(key):
        return x[None][asarray(key)[None]]
    selection = indexing.select(x.shape, key)
    entry = indexing.read(x.entry, selection)
    if selection.basic_key is None:
        return LazyArray(entry)
    return View(x, entry, model_of(x)[selection.basic_key], selection)


def set_item(x: LazyArray, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    if (role := role_of((key, value))) is Role.SYMBOLIC:
        raise TypeError("a lazy array holds only data: with symbolic variables use T.set_subtensor")
    key, value = (key, value) if role is Role.OTHER else as_lazy((key, value))
    if _is_single_bool(key):
        x[None][asarray(key)[None]] = value
        return
    is_mask = isinstance(key, LazyArray | np.ndarray) and key.dtype == bool
    if is_mask and is_data(value) and not getattr(value, "ndim", 0):
        x.assign(indexing.fill_where(x.entry, asarray(key), value))
        return
    selection = indexing.select(x.shape, key)
    # `x[key] += v` has written through the view already, and then assigns that view to its own place.
    is_own_view = isinstance(value, View) and value.root is x and value.selection
    if not (is_own_view and value.selection.basic_key == selection.basic_key):
        x.assign(indexing.write(x.entry, selection, value))
