"""Operations whose values come from Python: `Op` and `Apply`, and `as_op`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyt.autodiff.products import DisconnectedType, derivative_dtype, direction
from lazyt.core import primitives as prim
from lazyt.core.errors import NullTypeGradError
from lazyt.core.expr import TensorType, Variable, describe, location, replace
from lazyt.host.handover import HANDOVER
from lazyt.tensor.convert import as_array, as_shape, as_tensor_variable
from lazyt.tensor.shaping import shape as shape_of

Shapes = Sequence[Sequence[Any]]


class Op:
    """Subclass it with `perform`, and either `itypes` and `otypes` or `make_node`.

    Instances are equal if they agree in the attributes that `__props__` names.
    """

    __props__: tuple[str, ...] | None = None
    itypes: Sequence[TensorType] | None = None
    otypes: Sequence[TensorType] | None = None
    default_output: int | None = None

    def make_node(self, *inputs: Any) -> Apply:
        """Check the inputs, and state the types of the outputs."""
        if self.itypes is None or self.otypes is None:
            raise NotImplementedError(f"{self} needs itypes and otypes, or a make_node method")
        if len(inputs) != len(self.itypes):
            raise TypeError(f"{self} takes {len(self.itypes)} inputs, but got {len(inputs)}")
        variables = [as_tensor_variable(x) for x in inputs]
        for k, (x, kind) in enumerate(zip(variables, self.itypes)):
            if (x.dtype, x.ndim) != (kind.dtype, kind.ndim):
                raise TypeError(f"input {k} of {self} must be {kind}, but {describe(x)} is {x.type}")
        fitted = [prim.with_pattern(x, kind.broadcastable) for x, kind in zip(variables, self.itypes)]
        return Apply(self, fitted, [kind() for kind in self.otypes])

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        """Put the value of output k in `output_storage[k][0]`."""
        raise NotImplementedError(f"{self} needs a perform method: lazyt does not run c_code or make_thunk")

    def infer_shape(self, node: Apply, input_shapes: Shapes) -> Shapes | None:
        """The symbolic sizes of each output, or None if only `perform` finds them."""
        return None

    def grad(self, inputs: list[Variable], output_gradients: list[Variable]) -> Sequence[Any]:
        """The symbolic gradient for each input, given those for the outputs."""
        raise NullTypeGradError(f"{self} has no derivative: subclass Op, and give it a grad or L_op method")

    def L_op(self, inputs: list[Variable], outputs: list[Variable], output_gradients: list[Variable]) -> Sequence[Any]:
        """As `grad`, with the outputs at hand."""
        return self.grad(inputs, output_gradients)

    def R_op(self, inputs: list[Variable], eval_points: list[Variable | None]) -> Sequence[Any] | None:
        """The tangent of each output, or None to derive them from `L_op`. An evaluation point of None is zero."""
        return None

    def __call__(self, *inputs: Any, return_list: bool = False, **keywords: Any) -> Any:
        outputs = self.make_node(*inputs, **keywords).outputs
        if self.default_output is not None:
            outputs = [outputs[self.default_output]]
        return outputs[0] if len(outputs) == 1 and not return_list else list(outputs)

    def _identity(self) -> Any:
        return id(self) if self.__props__ is None else tuple(getattr(self, name) for name in self.__props__)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((type(self), self._identity()))

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__props__ or ())
        return type(self).__name__ + (f"{{{settings}}}" if settings else "")


class Apply:
    """`op` on `inputs`. The given `outputs` only state types; the attribute has the variables that are computed.

    One node runs `perform` and gives a receipt: a ticket, then the sizes of all results. Room is made for each
    result, and another node collects it.
    """

    def __init__(self, op: Op, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        for x in [*inputs, *outputs]:
            if not isinstance(x, Variable):
                raise TypeError(f"Apply takes symbolic variables, but {op} gave it {x!r:.80}")
        self.op, self.inputs, self.outputs = op, list(inputs), list(outputs)
        length = prim.fixed_size(1 + sum(x.ndim for x in outputs))
        self.receipt = prim.python_call(str(op), _Perform(self), inputs, [length], TensorType("int64", [False]))
        self.outputs = [
            prim.python_call(str(op), _Collect(self, k), [self.receipt, *inputs], shape, x.type.strong())
            for k, (x, shape) in enumerate(zip(outputs, self._shapes()))
        ]

    def _shapes(self) -> list[list[Variable]]:
        inferred = self.op.infer_shape(self, [tuple(shape_of(x)) for x in self.inputs])
        if inferred is None:
            numbers = (self.receipt[k] for k in range(1, 1 + sum(x.ndim for x in self.outputs)))
            inferred = [[next(numbers) for _ in range(x.ndim)] for x in self.outputs]
        shapes = [as_shape(shape) for shape in inferred]
        if (got := [len(shape) for shape in shapes]) != (ranks := [x.ndim for x in self.outputs]):
            raise ValueError(f"the outputs of {self.op} have ranks {ranks}, but infer_shape gives ranks {got}")
        return [
            [prim.fixed_size(1) if unit else size for size, unit in zip(shape, x.broadcastable)]
            for shape, x in zip(shapes, self.outputs)
        ]

    def compute(self, tensors: Sequence[Any]) -> list[np.ndarray]:
        storage: list[list[Any]] = [[None] for _ in self.outputs]
        self.op.perform(self, [as_array(tensor).copy() for tensor in tensors], storage)
        return [self._checked(k, cell[0]) for k, cell in enumerate(storage)]

    def _checked(self, k: int, value: Any) -> np.ndarray:
        output = self.outputs[k]
        if value is None:
            raise TypeError(f"{self.describe(k)} was given no value")
        # A Python number has no dtype of its own.
        is_weak = type(value) in (bool, int, float) and np.result_type(value, output.dtype) == output.dtype
        array = np.array(value, output.dtype if is_weak else None, order="C")
        if array.dtype != output.dtype or array.ndim != output.ndim:
            raise TypeError(
                f"{self.describe(k)} is declared as {output.dtype} with {output.ndim} dimensions, "
                f"but its value is {array.dtype} with {array.ndim}"
            )
        return array

    def describe(self, k: int) -> str:
        return f"output {k} of {self.op} at {location(self.receipt)}"


class _Perform(prim.PythonRoutine):
    def __init__(self, apply: Apply) -> None:
        self.apply = apply

    def run(self, shape: tuple[int, ...], tensors: Sequence[Any]) -> np.ndarray:
        results = self.apply.compute(tensors)
        return np.array([HANDOVER.leave(results), *(size for x in results for size in x.shape)], "int64")


class _Collect(prim.PythonRoutine):
    """Its arrays are the receipt and then the inputs, from which it can compute a result that is no longer held."""

    def __init__(self, apply: Apply, index: int) -> None:
        self.apply, self.index = apply, index

    def run(self, shape: tuple[int, ...], tensors: Sequence[Any]) -> np.ndarray:
        if (result := HANDOVER.collect(int(tensors[0][0]), self.index)) is None:
            result = self.apply.compute(tensors[1:])[self.index]
        if result.shape != shape:
            raise ValueError(
                f"{self.apply.describe(self.index)} has shape {result.shape}, "
                f"but its type, infer_shape or an earlier run on the same inputs gave {shape}"
            )
        return result

    def pull_back(self, node: Variable, g: Variable) -> list[Variable | None]:
        """The gradient is linear in those of the outputs, so each output can add its own share."""
        apply, (receipt, *inputs) = self.apply, prim.data_operands(node)
        outputs = replace(apply.outputs, {apply.receipt: receipt, **dict(zip(apply.inputs, inputs))})
        seeds = [g if k == self.index else prim.filled_like(x, 0, derivative_dtype(x)) for k, x in enumerate(outputs)]
        gradients = apply.op.L_op(inputs, outputs, seeds)
        if not isinstance(gradients, list | tuple) or len(gradients) != len(inputs):
            raise ValueError(f"the grad of {apply.op} must return a list of {len(inputs)}, one for each input")
        return [None, *map(self._gradient, gradients, inputs)]

    def _gradient(self, gradient: Any, x: Variable) -> Variable | None:
        if gradient is None or isinstance(gradient, DisconnectedType):
            return None
        if hasattr(gradient, "undefined"):
            return gradient
        return direction(gradient, x, f"gradient that {self.apply.op} gives")

    def push_forward(self, node: Variable, tangents: Sequence[Variable | None]) -> Variable | None:
        found = self.apply.op.R_op(list(prim.data_operands(node)[1:]), list(tangents[1:]))
        if found is None or found[self.index] is None:
            return None
        return direction(found[self.index], node, f"tangent that {self.apply.op} gives")


def grad_undefined(op: Op, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What `grad` returns for an input that has no derivative. Asking for that one is then an error."""
    marked = prim.identity(x)
    marked.__dict__["undefined"] = f"{op} has no derivative for its input {x_pos}, {describe(x)}. {comment}".strip()
    return marked


grad_not_implemented = grad_undefined


class FromFunctionOp(Op):
    """What `as_op` makes of a function."""

    def __init__(
        self,
        fn: Callable[..., Any],
        itypes: Sequence[TensorType],
        otypes: Sequence[TensorType],
        infer_shape: Callable[[Apply, Shapes], Shapes] | None,
    ) -> None:
        functools.update_wrapper(self, fn, updated=())  # type: ignore[arg-type]
        self.fn, self.itypes, self.otypes, self.shape_rule = fn, itypes, otypes, infer_shape

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        returned = self.fn(*inputs)
        values = returned if isinstance(returned, list | tuple) else [returned]
        if len(values) != len(output_storage):
            raise ValueError(f"{self} returned {len(values)} values, but its otypes has {len(output_storage)}")
        for cell, value in zip(output_storage, values):
            cell[0] = value

    def infer_shape(self, node: Apply, input_shapes: Shapes) -> Shapes | None:
        return self.shape_rule(node, input_shapes) if self.shape_rule else None

    def __str__(self) -> str:
        return getattr(self, "__name__", repr(self.fn))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name if it has taken that of its function, which pickle then cannot find."""
        is_global = getattr(sys.modules.get(self.__module__), str(self), None) is self
        return str(self) if is_global else super().__reduce_ex__(protocol)


def as_op(
    itypes: Any, otypes: Any, infer_shape: Callable[[Apply, Shapes], Shapes] | None = None
) -> Callable[[Callable[..., Any]], FromFunctionOp]:
    """A decorator that makes an operation, with no derivative, of a function on NumPy arrays."""
    if infer_shape is not None and not callable(infer_shape):
        raise TypeError(f"infer_shape must be a function of a node and its input shapes, not {infer_shape!r:.80}")
    inputs, outputs = _types(itypes, "itypes"), _types(otypes, "otypes")
    return lambda fn: FromFunctionOp(fn, inputs, outputs, infer_shape)


def _types(given: Any, what: str) -> list[TensorType]:
    kinds = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(kind, TensorType) for kind in kinds):
        raise TypeError(f"{what} must be types such as T.dmatrix or T.fvector, not {given!r:.80}")
    return kinds
