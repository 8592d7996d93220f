"""Works out, once, what an operation gives for operands of certain kinds."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazyt.core import trees
from lazyt.core.expr import TensorType, Variable
from lazyt.fusion.hints import Hints
from lazyt.fusion.index import ONE, ZERO, Index, Symbol
from lazyt.fusion.shapes import Inference, Shapes
from lazyt.lazy.kinds import Kind, kind_of
from lazyt.tensor.elementwise import cast
from lazyt.tensor.shaping import patternbroadcast


@dataclass(frozen=True, eq=False)
class Operation:
    """A function of symbolic variables, and the structure of its (args, kwargs), whose leaves are the operands."""

    function: Callable[..., Any]
    arguments: trees.Structure

    def trace(self, operands: Sequence[Variable]) -> tuple[list[Variable], trees.Structure]:
        args, kwargs = trees.unflatten(self.arguments, iter(operands))
        returned = self.function(*map(trees.released, args), **{k: trees.released(v) for k, v in kwargs.items()})
        outputs: list[Variable] = []
        return outputs, trees.flatten(returned, lambda x: isinstance(x, Variable), outputs)


@dataclass(frozen=True, eq=False)
class Form:
    """One result of an operation, without the sizes: the unit that compiled code is keyed on."""

    operation: Operation
    operand_types: tuple[TensorType, ...]
    position: int
    type: TensorType

    def build(self, operands: Sequence[Variable]) -> Variable:
        value = self.operation.trace(operands)[0][self.position]
        return patternbroadcast(cast(value, self.type.dtype), self.type.broadcastable)


class Step(NamedTuple):
    """The `results` are None if their shapes depend on the operands' values."""

    results: list[tuple[Form, Kind]] | None
    structure: trees.Structure


# These are hashed by identity. One that drops out of its cache costs a compilation, and nothing worse.
operation_for = functools.lru_cache(4096)(Operation)
_form_for = functools.lru_cache(4096)(Form)


@functools.lru_cache(4096)
def step_for(operation: Operation, *kinds: Kind, shape: tuple[int, ...] | None = None) -> Step:
    """Raises what the operation would for such operands. A caller that knows the result's `shape` has checked them."""
    operands = [kind.type(f"array of shape {kind.shape}") for kind in kinds]
    outputs, structure = operation.trace(operands)
    shapes = [shape] if shape is not None else shapes_of(outputs, dict(zip(operands, kinds)))
    if shapes is None:
        return Step(None, structure)
    types = tuple(kind.type for kind in kinds)
    found = [kind_of(sizes, output.dtype) for sizes, output in zip(shapes, outputs)]
    return Step([(_form_for(operation, types, k, kind.type), kind) for k, kind in enumerate(found)], structure)


def shapes_of(outputs: Sequence[Variable], kinds: dict[Variable, Kind]) -> list[Any] | None:
    """Given the kinds of the placeholders. None if some shape depends on values."""
    inference = Inference(Hints({}), lambda _: Symbol("value", (ZERO, ONE)).index)
    shapes = Shapes(inference, {x: tuple(map(Index.of, kind.shape)) for x, kind in kinds.items()})
    shapes.infer(outputs)
    found = [tuple(size.number for size in shapes[output]) for output in outputs]
    return None if any(None in shape for shape in found) else found
