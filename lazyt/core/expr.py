"""The immutable graph node, its type, its name in messages, and the walks over it."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, cast

import lazyt
from lazyt.core import pickling
from lazyt.core.dtypes import Element, Strength, canonical
from lazyt.core.errors import PLAIN_NAMES, not_a_name
from lazyt.core.graph import toposort
from lazyt.core.methods import ArrayMethods
from lazyt.core.origins import ascribed
from lazyt.core.refusals import Refusals


class Op(Enum):
    """The primitives. `lazyt.core.primitives` documents the operands and `attr` of each."""

    INPUT = auto()
    SHARED = auto()
    CONSTANT = auto()
    ELEMENTWISE = auto()
    SIZE = auto()
    REQUIRE = auto()
    POSITION = auto()
    IOTA = auto()
    DIMSHUFFLE = auto()
    PATTERN = auto()
    BROADCAST = auto()
    RESHAPE = auto()
    SLICE = auto()
    PLACE = auto()
    CONCAT = auto()
    GATHER = auto()
    SCATTER = auto()
    REDUCE = auto()
    RUNNING = auto()
    MATMUL = auto()
    LIBRARY = auto()
    CUSTOM = auto()
    IFELSE = auto()
    LOOP = auto()
    RESULT = auto()

    __hash__ = object.__hash__  # Enum's own hash is a Python call, and passes hash an Op for every node


@dataclass(frozen=True, init=False)
class TensorType:
    """A dtype, and for each axis whether it is known to have size 1. Call it to make a placeholder."""

    dtype: str
    broadcastable: tuple[bool, ...]
    strength: Strength

    def __init__(self, dtype: Any, broadcastable: Iterable[bool], strength: Strength = Strength.STRONG) -> None:
        self.__dict__.update(
            dtype=dtype if dtype in _COMMON_DTYPES else canonical(dtype),
            broadcastable=tuple(map(bool, broadcastable)),
            strength=strength,
        )

    @property
    def ndim(self) -> int:
        return len(self.broadcastable)

    @property
    def element(self) -> Element:
        return self.dtype, self.strength

    def with_pattern(self, broadcastable: Iterable[bool]) -> TensorType:
        return TensorType(self.dtype, broadcastable, self.strength)

    def strong(self) -> TensorType:
        return self if self.strength is Strength.STRONG else TensorType(self.dtype, self.broadcastable)

    def __call__(self, name: str | None = None) -> Variable:
        # Passes copy whatever name a variable has been given since.
        if not isinstance(name, str | None) and _is_called_by_user():
            raise not_a_name(name)
        return Variable(Op.INPUT, (), None, self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.dtype, self.broadcastable, self.strength)  # which teaches NumPy bfloat16 if need be

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('1' if unit else '?' for unit in self.broadcastable)}]"


_COMMON_DTYPES = frozenset({"float32", "float64", "int64", "bool"})
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_serials = itertools.count(1)
_newest_loaded = 0  # unpickled nodes keep their serials, and later nodes must be younger
is_tracing = ContextVar("is_tracing", default=False)  # whether a function is running under `jit`


def _is_called_by_user() -> bool:
    return not sys._getframe(2).f_code.co_filename.startswith(_PACKAGE)


def _user_line() -> tuple[str, int]:
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class Variable(ArrayMethods, Refusals):
    """A symbolic array: one primitive applied to operands. Only its `name` ever changes."""

    __slots__ = ("__dict__", "__weakref__", "attr", "name", "op", "operands", "origin", "serial", "type")

    def __init__(
        self,
        op: Op,
        operands: Iterable[Variable],
        attr: Any,
        type: TensorType,
        name: str | None = None,
        origin: tuple[str, int] | None = None,
    ) -> None:
        self.op = op
        self.operands = tuple(operands)
        self.attr = attr
        self.type = type
        self.name = name
        self.origin = origin or ascribed.get() or _user_line()
        self.serial = next(_serials) + _newest_loaded  # a node is always younger than its operands

    def rebuilt(self, operands: Sequence[Variable]) -> Variable:
        """The same operation on other operands of the same types."""
        if all(new is old for new, old in zip(operands, self.operands)):
            return self
        return Variable(self.op, operands, self.attr, self.type, self.name, self.origin)

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.broadcastable)

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable

    @property
    def tag(self) -> SimpleNamespace:
        """Scratch space for the user, which lazyt never reads."""
        return self.__dict__.setdefault("_tag", SimpleNamespace())

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced(self, (_shell, (type(self), self.type, self.serial)), _links)

    def __getstate__(self) -> dict[str, Any]:
        attributes, slots = cast(tuple[Any, Any], object.__getstate__(self))
        return {name: value for name, value in ((attributes or {}) | slots).items() if name not in _LEFT_OUT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __copy__(self) -> Variable:
        copy = _shell(type(self), self.type, 0)
        copy.serial = next(_serials) + _newest_loaded
        copy.__setstate__(self.__getstate__())
        return copy

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Variable:  # type: ignore[override]
        return self._compare("equal", other, self is other)

    def __ne__(self, other: object) -> Variable:  # type: ignore[override]
        return self._compare("not_equal", other, self is not other)

    def _compare(self, name: str, other: object, truth: bool) -> Variable:
        try:
            result = getattr(lazyt.tensor, name)(self, other)
        except TypeError:
            return NotImplemented
        if isinstance(other, Variable) and isinstance(result, Variable):
            vars(result)["_truth"] = truth  # lets `variable in some_list` work
        return result

    def __bool__(self) -> bool:
        is_data = all(node.op is not Op.INPUT and node.op is not Op.SHARED for node in walk([self]))
        if is_tracing.get() and not is_data and _is_called_by_user():
            raise TypeError(
                f"{describe(self)} is symbolic inside jit and has no truth value: "
                "use T.where or lazyt.ifelse instead of `if`, or name the argument in static_argnames"
            )
        if "_truth" in self.__dict__ and not is_data:
            return self.__dict__["_truth"]
        if is_data:
            return bool(self.eval())
        if self.dtype == "bool":
            raise TypeError(
                f"{describe(self)} is symbolic and has no truth value yet: "
                "use T.switch or lazyt.ifelse instead of `if`, lazyt.scan with until instead of `while`, "
                "T.maximum instead of max(), and & or | instead of `and` or `or`"
            )
        return True

    def __str__(self) -> str:
        return repr(self) if self.name is None else str(self.name)

    def __repr__(self) -> str:
        made = f", from {os.path.basename(location(self))}" if self.operands else ""
        return f"<{label(self)}: {self.type}{made}>"


_LEFT_OUT = ("type", "serial", "_compiled")  # of a node's state: its shell has two, and `eval` makes the third again


def _shell(kind: type[Variable], tensor_type: TensorType, serial: int) -> Variable:
    global _newest_loaded
    if serial > _newest_loaded:
        _newest_loaded = serial
    node = object.__new__(kind)
    node.type, node.serial = tensor_type, serial
    return node


def _links(node: Variable) -> list[Variable]:
    """Its operands and attributes such as `default_update`, unless they have their own way to be pickled."""
    return [x for x in (*node.operands, *vars(node).values()) if type(x).__reduce__ is Variable.__reduce__]


class Handle(Variable):
    """Stands for `node` wherever a variable is taken, and for the lazy `array` among data. See `lazy.formulas`."""

    array: Any
    is_written = False  # once it is, it counts as a lazy array
    __copy__ = None  # type: ignore[assignment]  # `copy` then goes by the subclass's `__reduce__`

    @property
    def node(self) -> Variable:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        """A handle leaves its own slots empty."""
        if name.startswith("_") or not hasattr(type(self.node), name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.node, name)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self.node if name == "name" else self, name, value)

    # As a key it is its node, so `grad`, `givens` and `clone` find it in a graph.
    def __hash__(self) -> int:
        return hash(self.node)

    def __eq__(self, other: object) -> Any:
        return (not self.is_written and other is self.node) or super().__eq__(other)


def label(node: Variable) -> str:
    return operation(node) if node.name is None else repr(node.name)


def operation(node: Variable) -> str:
    if node.op is Op.ELEMENTWISE:
        return node.attr
    if node.op is Op.REDUCE:
        return node.attr.combine
    if node.op is Op.LIBRARY:
        return node.attr.name
    if node.op is Op.RUNNING:
        return "cumsum" if node.attr == "add" else "cumprod"
    return "scan output" if node.op is Op.RESULT else node.op.name.lower()


def is_operation(node: Variable, name: str) -> bool:
    """Whether `node` is the elementwise operation or the reduction of this name."""
    return node.op in (Op.ELEMENTWISE, Op.REDUCE) and operation(node) == name


def describe(node: Variable) -> str:
    """A node as error messages name it."""
    while node.name is None and (node.op in (Op.DIMSHUFFLE, Op.PATTERN) or label(node) == "cast"):
        node = node.operands[0]  # conversions that users did not write
    name = label(node)
    return name if node.name is not None else f"the {PLAIN_NAMES.get(name, name)} at {location(node)}"


def location(node: Variable) -> str:
    return "{}:{}".format(*node.origin)


def walk(outputs: Iterable[Variable]) -> list[Variable]:
    """The nodes that `outputs` are made from, operands first. Loop bodies are not entered."""
    return toposort(outputs, lambda node: node.operands)


def dependents(outputs: Iterable[Variable], sources: Collection[Variable]) -> list[Variable]:
    """The `sources` that `outputs` are made from, and the nodes between, operands first."""
    oldest, found = min((node.serial for node in sources), default=sys.maxsize), dict[Variable, None]()
    starts = set(sources)
    for node in toposort(outputs, lambda node: node.operands if node.serial > oldest else ()):
        if node in starts or any(operand in found for operand in node.operands):
            found[node] = None
    return list(found)


def replace(outputs: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """`outputs` with some nodes replaced, all at once, by others of the same types."""
    new = dict(replacements)
    oldest = min((node.serial for node in new), default=sys.maxsize)
    for node in toposort(outputs, lambda node: () if node in new or node.serial < oldest else node.operands):
        if node not in new and node.serial > oldest:
            new[node] = node.rebuilt([new.get(operand, operand) for operand in node.operands])
    return [new.get(output, output) for output in outputs]
