"""Runs kernels on Triton's interpreter, in a process that can also compile them."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from lazyt.core.scalar_ops import OPS
from lazyt.triton_gen.compiler import TRITON_LOCK, defined
from lazyt.triton_gen.writer import Source


def _tensor(data: np.ndarray, dtype: Any, shape: Sequence[int]) -> Any:
    kind = tl.block_type(dtype, list(shape)) if shape else dtype
    return tl.tensor(interpreter.TensorHandle(data.reshape(tuple(shape) or 1), dtype), kind)


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        arrays = [operand.handle.data for operand in operands]
        shape = np.broadcast_shapes(*(tuple(map(int, operand.shape)) for operand in operands))
        return _tensor(np.asarray(function(*arrays), arrays[0].dtype), operands[0].dtype, shape)

    return call


# The interpreter has no libdevice, so NumPy stands in for it.
_LIBDEVICE = SimpleNamespace(
    trunc=_lifted(np.trunc),
    rint=_lifted(np.rint),
    **{op.library: _lifted(op.numpy) for op in OPS.values() if op.library},
)


def _reduce_by_halves(self: Any, operands: Sequence[Any]) -> list[Any]:
    """The interpreter's own general reduction makes a Python call for each element."""
    (x,) = operands
    data, axis = (x.handle.data.reshape(-1), 0) if self.axis is None else (x.handle.data, self.axis)
    while data.shape[axis] > 1:
        data = self.combine_fn.fn(*(_tensor(half, x.dtype, half.shape) for half in np.split(data, 2, axis))).handle.data
    return [_tensor(data, x.dtype, data.shape if self.keep_dims else np.delete(data.shape, axis).tolist())]


def _patch_tensor(tensor: Any, scope: Any, original: Callable[..., None] = interpreter._patch_lang_tensor) -> None:
    """Triton 3.6 cannot use a run-time size in range() under NumPy 2.4."""
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _splat(builder: Any, kind: Any, scalar: Any) -> Any:
    """The interpreter's own takes a scalar comparison to have the dtype of what was compared."""
    return interpreter.TensorHandle(np.full(kind.shape, scalar.data[0], scalar.data.dtype), kind.scalar)


@functools.cache
def _rewritten(helper: Callable[..., Any]) -> Callable[..., Any]:
    return interpreter.InterpretedFunction(helper).rewrite()


def _call_helper(helper: Any, *args: Any, **kwargs: Any) -> Any:
    return _rewritten(helper.fn)(*args, **kwargs)


@functools.lru_cache(1024)
def launcher(source: Source) -> Callable[..., None]:
    with defined(source, _LIBDEVICE) as function:
        kernel = interpreter.InterpretedFunction(function.fn)
        kernel.rewritten_fn = {}  # the class's own dict would keep every kernel for ever
        kernel.rewrite()

    def launch(programs: int, *arguments: Any) -> None:
        with TRITON_LOCK, np.errstate(all="ignore"), ExitStack() as patches:
            patches.enter_context(patch.object(triton.JITFunction, "__call__", _call_helper))
            patches.enter_context(patch.object(interpreter, "_patch_lang_tensor", _patch_tensor))
            patches.enter_context(patch.object(interpreter.ReduceOps, "generic_reduce", _reduce_by_halves))
            patches.enter_context(patch.object(interpreter.InterpreterBuilder, "create_splat", _splat))
            # It would copy the tensors to the host and back, which fails for two views of one array.
            executor = interpreter.GridExecutor
            patches.enter_context(patch.object(executor, "_init_args_hst", lambda _, *arguments: arguments))
            patches.enter_context(patch.object(executor, "_restore_args_dev", lambda *_: None))
            kernel[(programs,)](*arguments)

    return launch
