"""`jit`: a Python function of arrays, traced and compiled once for each structure of its arguments."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from lazyt.core import trees
from lazyt.core.dtypes import Strength
from lazyt.core.errors import MissingInputError
from lazyt.core.expr import Handle, Variable, is_tracing
from lazyt.core.settings import config
from lazyt.inspection.explanation import Explanation
from lazyt.lazy import tape
from lazyt.lazy.array import LazyArray, is_array, is_data
from lazyt.lazy.kinds import FLOAT, Kind, kind_of
from lazyt.tensor.convert import as_tensor_variable
from lazyt.tracing.program import Program

MOST_TRACES = 128  # for each function

_INTEGER = Kind((), "int64", Strength.SIZE)  # its value is unknown, so it must not wrap to a narrower integer


def jit(function: Callable[..., Any] | None = None, *, static_argnames: str | Collection[str] = ()) -> Any:
    """Compile a function of arrays, numbers, and tuples, lists and dicts of them. Use it as a decorator.

    The function runs on symbolic variables, once for each combination of dtypes, ranks and axes of size 1. Bools,
    strings, None, other hashable objects and the arguments in `static_argnames` reach it as they are, and each new
    value traces it again. Results are torch tensors if an argument is one, and then take part in autograd; else lazy
    arrays if an argument is one; else NumPy arrays. Called on symbolic variables, it extends their graph.
    A formula such as `T.zeros(3)` counts as a lazy array, unless the function reads something symbolic.
    Its `explain` is like that of `lazyt.Function`.
    """
    if function is None:
        return functools.partial(jit, static_argnames=static_argnames)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {function!r:.80}")
    names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    names |= getattr(function, "static_argnames", set())
    traces = _Traces(function, names)
    call = traces.call

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return call(args, kwargs)
        from lazyt.tracing.dynamo import call_untraced

        return call_untraced(call, args, kwargs)

    compiled.__dict__.update(static_argnames=names, explain=traces.explain)
    return compiled


def is_traced(x: Any) -> bool:
    """Whether an argument reaches the function as a symbolic variable."""
    return type(x) is np.ndarray or isinstance(x, Variable) or (is_data(x) and not isinstance(x, bool))


class _Traces:
    def __init__(self, function: Callable[..., Any], static_names: set[str]) -> None:
        self.function, self.static_names = function, static_names
        self.name = getattr(function, "__name__", type(function).__name__)
        self.static_positions = self._positions(static_names) if static_names else set()
        self.known: dict[Any, tuple[Program, trees.Structure]] = {}
        self.latest: Program | None = None

    def _positions(self, names: set[str]) -> set[int]:
        parameters = inspect.signature(self.function).parameters
        if unknown := names - set(parameters):
            raise ValueError(f"static_argnames has {unknown.pop()!r}, which is not a parameter of {self.name}")
        return {k for k, p in enumerate(parameters.values()) if p.name in names and p.kind is not p.KEYWORD_ONLY}

    def explain(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Explanation:
        """The plan for a call with these arguments, or without any for the latest call."""
        if self.latest and not (args or kwargs):
            return self.latest.run.explain(target=target)
        try:
            inspect.signature(self.function).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"call {self.name} first, or pass explain the arguments of a call: {error}") from None
        return self.call(args, kwargs, lambda program, leaves: program.run.explain(*leaves, target=target))

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], instead: Callable[..., Any] | None = None) -> Any:
        if self.static_names:
            args = [trees.Fixed(x) if k in self.static_positions else x for k, x in enumerate(args)]
            kwargs = {name: trees.Fixed(x) if name in self.static_names else x for name, x in kwargs.items()}
        leaves: list[Any] = []
        structure = trees.flatten((args, kwargs), is_traced, leaves)
        if is_tracing.get():
            return self._inlined(structure, leaves)
        kinds, lazy, has_tensors = [], [], False
        for k, x in enumerate(leaves):
            if type(x) is np.ndarray:
                kinds.append(kind_of(x.shape, x.dtype))
            elif isinstance(x, Variable):
                return self._call_with_variables(args, kwargs, instead)
            elif is_array(x):
                kinds.append(kind_of(x.shape, x.dtype))
                lazy += [k] if isinstance(x, LazyArray) else []
                has_tensors |= not isinstance(x, LazyArray | np.ndarray | np.generic)
            else:
                kinds.append(kind := FLOAT if isinstance(x, float) else _INTEGER)
                leaves[k] = np.array(x, kind.dtype)
        key = (structure, config.device, config.floatX, *[kind.signature for kind in kinds])
        program, returned = self.known.get(key) or self._trace(key, structure, kinds)
        if instead:
            return instead(program, leaves)
        self.latest = program
        return trees.unflatten(returned, iter(_run(program, leaves, lazy, has_tensors)))

    def _call_with_variables(self, args: Any, kwargs: Any, instead: Callable[..., Any] | None) -> Any:
        """Formulas are data unless something symbolic is about, whose gradient or later value would be lost."""
        leaves: list[Any] = []
        structure = trees.flatten((args, kwargs), is_traced, leaves)
        if all(isinstance(x, Handle) or not isinstance(x, Variable) for x in leaves):
            args, kwargs = trees.unflatten(structure, (x.array if isinstance(x, Handle) else x for x in leaves))
            args, kwargs = [*map(trees.released, args)], {name: trees.released(x) for name, x in kwargs.items()}
            try:
                is_pure = not self.call(args, kwargs, lambda program, _: program.shared)
            except MissingInputError:
                is_pure = False
            if is_pure:
                return self.call(args, kwargs, instead)
        return self._inlined(structure, leaves)

    def _inlined(self, structure: trees.Structure, leaves: Sequence[Any]) -> Any:
        args, kwargs = trees.unflatten(structure, (as_tensor_variable(x) for x in leaves))
        token = is_tracing.set(True)
        try:
            return self.function(*map(trees.released, args), **{k: trees.released(x) for k, x in kwargs.items()})
        finally:
            is_tracing.reset(token)

    def _trace(self, key: Any, structure: trees.Structure, kinds: Sequence[Kind]) -> tuple[Program, trees.Structure]:
        inputs = [kind.type() for kind in kinds]
        self._name_inputs(structure, inputs)
        outputs: list[Any] = []
        returned = trees.flatten(self._inlined(structure, inputs), is_traced, outputs)
        trace = Program(inputs, [as_tensor_variable(output) for output in outputs], self.name), returned
        if len(self.known) >= MOST_TRACES:
            self.known.pop(next(iter(self.known)), None)
        self.known[key] = trace
        return trace

    def _name_inputs(self, structure: trees.Structure, inputs: Sequence[Variable]) -> None:
        """So that errors speak of the function's parameters."""
        args, kwargs = trees.unflatten(structure, iter(inputs))
        for name, tree in inspect.signature(self.function).bind(*args, **kwargs).arguments.items():
            found: list[Variable] = []
            trees.flatten(tree, is_traced, found)
            for k, x in enumerate(found):
                x.name = name if x is tree else f"{name}, array {k}"


def _run(program: Program, arguments: list[Any], lazy: Sequence[int], has_tensors: bool) -> Sequence[Any]:
    if lazy:
        tape.compute([arguments[k].entry for k in lazy])
        for k in lazy:
            arguments[k] = arguments[k].computed()
    if has_tensors:
        from lazyt.tracing import autograd

        return autograd.run(program, arguments)
    results = program.run(*arguments)
    return [LazyArray(tape.holding(result)) for result in results] if lazy else results
