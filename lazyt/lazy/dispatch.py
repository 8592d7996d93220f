"""NumPy's dispatch protocols, for lazy arrays and symbolic variables.

A NumPy function goes to its namesake in `lazyt.tensor`. Options are matched by NumPy's names and take NumPy's
defaults, and one that the namesake lacks is an error.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyt.core import trees
from lazyt.core.expr import Variable
from lazyt.lazy import adapters
from lazyt.lazy.array import LazyArray, asarray, is_array
from lazyt.lazy.calls import holds, record
from lazyt.lazy.ufuncs import namesake, symbolic_form, unsupported
from lazyt.lazy.views import View, model_of
from lazyt.tensor.convert import is_python_number

FIXED_EXPONENTS = (-1, 0.5, 2, 3, 4)  # those that compile to something faster than a power

_UFUNC_METHODS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}
_GIVE_VIEWS = frozenset(
    {"reshape", "ravel", "squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_to", "real"}
    | {"transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis", "flip", "fliplr", "flipud", "rot90"}
    | {"diag", "diagonal", "einsum", "split", "array_split", "hsplit", "vsplit", "dsplit", "unstack"}
)


def call_ufunc(ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
    """`ufunc(*inputs)`, recorded."""
    if holds(Variable, inputs):
        return namesake(ufunc)(*inputs)
    if ufunc is np.power and is_python_number(exponent := inputs[1]):
        if isinstance(exponent, int) and exponent < 0 and asarray(inputs[0]).dtype.kind != "f":
            raise ValueError("integers to negative integer powers are not allowed: convert the base to a float")
        inputs = (inputs[0], trees.Fixed(exponent) if exponent in FIXED_EXPONENTS else exponent)
    return record(symbolic_form(ufunc), *inputs)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What `__array_ufunc__` does."""
    name, (out, *_) = ufunc.__name__, kwargs.pop("out", [None])
    if (ufunc, method) in _UFUNC_METHODS:
        result = call_function(_UFUNC_METHODS[ufunc, method], inputs, {"axis": 0} | kwargs)
    elif method != "__call__":
        raise unsupported(f"ufunc method {name}.{method}")
    elif kwargs:
        raise unsupported(f"option {next(iter(kwargs))!r} for the ufunc {name}")
    else:
        result = call_ufunc(ufunc, inputs)
    if out is None:
        return result
    if isinstance(result, Variable) or isinstance(out, Variable):
        raise TypeError(f"a symbolic {name} cannot be done in place: write x = x + y rather than x += y, or out=x")
    if isinstance(out, LazyArray):
        return out.receive(result, name)
    np.copyto(out, np.asarray(result))
    return out


def call_function(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What `__array_function__` does."""
    if function in adapters.ANSWERED:
        return adapters.ANSWERED[function](*args, **kwargs)
    target, positional, options = _translation(function)(args, kwargs)
    result = record(target, *positional, **options)
    if function.__name__ in _GIVE_VIEWS and not holds(Variable, result):
        return _as_views(result, function, args, kwargs)
    return result


def _as_views(result: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The results that NumPy gives as views of the one array argument become views here."""
    arrays: list[Any] = []
    structure = trees.flatten((args, kwargs), lambda x: is_array(x) and not isinstance(x, np.generic), arrays)
    parent, *others = arrays
    if not isinstance(parent, LazyArray) or (others and function is np.einsum) or any(x.ndim for x in others):
        return result
    model = model_of(parent)
    args, kwargs = trees.unflatten(structure, iter([model, *map(int, others)]))
    if function is np.ravel and not model.flags.c_contiguous:
        return result
    models: Any
    try:  # asks NumPy not to make a copy, only for it to be thrown away
        models = model.reshape(result.shape, copy=False) if function is np.reshape else function(*args, **kwargs)
    except ValueError:
        return result

    def linked(array: LazyArray, own: np.ndarray) -> LazyArray:
        return View(parent, array.entry, own) if np.may_share_memory(own, model) else array

    return linked(result, models) if isinstance(result, LazyArray) else type(models)(map(linked, result, models))


Translation = Callable[[Sequence[Any], Mapping[str, Any]], tuple[Callable[..., Any], Sequence[Any], Mapping[str, Any]]]


@functools.lru_cache(512)
def _translation(function: Callable[..., Any]) -> Translation:
    """From the arguments of a NumPy function to a function of symbolic variables and its arguments."""
    name = f"{function.__module__}.{function.__name__}"
    adapter = adapters.ADAPTERS.get(function)
    target = adapter or adapters.function_named(function.__module__, function.__name__)
    try:
        theirs = inspect.signature(function).parameters
    except ValueError:  # older NumPy has no signatures for functions written in C
        if adapter is None:
            raise unsupported(name) from None
        theirs = inspect.signature(adapter).parameters
    ours = inspect.signature(target).parameters
    order = [k for k, p in theirs.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [k for k in order if theirs[k].default is inspect.Parameter.empty]
    if any(own != k and own in theirs for k, own in zip(required, ours)):
        raise unsupported(f"{name} with NumPy's order of arguments")
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in theirs.values())
    defaults = {k: p.default for k, p in theirs.items() if p.default is not p.empty}
    differing = {k: default for k, default in defaults.items() if k in ours and not _is(ours[k].default, default)}

    def translated(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if len(args) > len(order) and not is_variadic:
            raise TypeError(f"{name} takes at most {len(order)} positional arguments, but got {len(args)}")
        given = differing | dict(zip(order, args)) | dict(kwargs)
        if missing := [k for k in required if k not in given]:
            raise TypeError(f"{name} is missing its argument {missing[0]!r}")
        positional, options = [*map(given.pop, required), *args[len(order) :]], {}
        for option, value in given.items():
            if option in ours and value is not _NO_VALUE:
                options[option] = value
            elif option not in defaults or not _is(value, defaults[option]):
                raise unsupported(f"option {option!r} for {name}")
        return target, positional, options

    return translated


_NO_VALUE = inspect.signature(np.sum).parameters["keepdims"].default  # NumPy's mark for an option not given


def _is(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and value == default)
