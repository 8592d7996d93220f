"""What `T.zeros((3, 4))` gives: an array whose expression is kept, so that a graph holds that and not the values."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from lazyt.core.expr import Handle, Variable
from lazyt.lazy.array import LazyArray, entry_of
from lazyt.lazy.calls import as_lazy, holds
from lazyt.lazy.sizes import Size, Sizes
from lazyt.lazy.steps import shapes_of
from lazyt.lazy.tape import Entry
from lazyt.tensor.convert import as_tensor_variable, constant
from lazyt.tensor.indexing import Subtensor
from lazyt.tensor.inspection import current_device

LARGEST_COMPUTED_WHOLE = 2**20  # elements


def _of_array(name: str) -> Any:
    """A method that the values answer."""
    return functools.wraps(getattr(LazyArray, name))(lambda self, *a, **k: getattr(self.array, name)(*a, **k))


class Formula(Handle):
    """A symbolic variable made from numbers alone, which is also an array of the Array API.

    Graphs hold its `node`, never the formula itself, so an assignment changes no result that was made before.
    """

    def __init__(self, expression: Variable) -> None:
        self._node: Variable | None = as_tensor_variable(expression)
        self._values = functools.cache(functools.partial(entry_of, self._node))  # as they are before any write

    @property
    def node(self) -> Variable:
        if self._node is None:
            self._node = constant(self.array)
        return self._node

    @functools.cached_property
    def array(self) -> LazyArray:  # type: ignore[override]
        """The values, which are computed at the first use."""
        return LazyArray(self._values())

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        shapes = None if "array" in vars(self) else shapes_of([self.node], {})
        return Sizes(self.array.shape if shapes is None else shapes[0])

    @property
    def size(self) -> int:  # type: ignore[override]
        return Size(math.prod(self.shape))

    @property
    def device(self) -> str:
        return current_device()

    def __getitem__(self, key: Any) -> Any:  # type: ignore[override]
        part = Variable.__getitem__(self, key)
        if isinstance(part, Formula) and not holds(Variable, key):
            node, whole, alone = self.node, self._values, part._values

            def values() -> Entry:
                """Reading the elements of a small array in turn should not compile a program for each."""
                shapes = shapes_of([node], {})
                is_small = shapes is None or math.prod(shapes[0]) <= LARGEST_COMPUTED_WHOLE
                return LazyArray(whole())[key].entry if is_small else alone()

            part._values = functools.cache(values)
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(self._node, Subtensor):
            raise TypeError("a write to x[i] would not reach x: write x[i, j] = value, not x[i][j] = value")
        self.array[as_lazy(key)] = as_lazy(value)
        self._node, self.is_written = None, True

    def __len__(self) -> int:
        return LazyArray.__len__(self)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Variable]:
        return map(self.__getitem__, range(len(self)))

    def __format__(self, spec: str) -> str:
        return format(self.array, spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.node,)

    to_device = LazyArray.to_device
    __array__, __dlpack__, __dlpack_device__ = map(_of_array, ("__array__", "__dlpack__", "__dlpack_device__"))
    __float__, __int__, __index__, __complex__ = map(_of_array, ("__float__", "__int__", "__index__", "__complex__"))
    __bool__, item, tolist = map(_of_array, ("__bool__", "item", "tolist"))
