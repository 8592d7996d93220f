"""`lazyt.function`: a compiled graph that is called with arrays."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from lazyt.core.expr import Variable, describe
from lazyt.core.settings import config
from lazyt.fusion.backends import Runner
from lazyt.fusion.planner import Graph
from lazyt.host.interchange import to_numpy, to_torch
from lazyt.inspection.explanation import Explanation
from lazyt.inspection.nans import NanGuardMode
from lazyt.inspection.profile import Profile
from lazyt.runtime import devices
from lazyt.runtime.assemble import assemble
from lazyt.runtime.explaining import explain
from lazyt.runtime.guarded import GuardedPlans
from lazyt.runtime.in_out import In, Out, Signature
from lazyt.runtime.plans import Plans
from lazyt.runtime.turns import Turn
from lazyt.tensor.convert import as_tensor_variable, is_torch_tensor
from lazyt.updates import pairs

if TYPE_CHECKING:
    from lazyt.runtime.shared import SharedVariable

_data_of = operator.attrgetter("data")


def _never(*arrays: Any) -> None:
    return None


def function(
    inputs: Sequence[Variable | In],
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: bool | Sequence[Variable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
    check_nan: bool = False,
) -> Function:
    """Compile `outputs` (a variable, a list, a dict or None) as a function of `inputs`.

    `updates` pairs shared variables with their values after each call; all see the values from before it.
    `givens` pairs variables with expressions to use in their place. `on_unused_input` is "raise" (the default),
    "warn" or "ignore". A shared variable's `default_update` applies unless `no_default_updates` is True or lists it.
    `In` gives an input a default or other options.
    With `profile`, `f.profile` times each kernel. With `check_nan`, or a `NanGuardMode` as `mode`, a call that would
    give or store a NaN raises an error that says where it was made.
    Other modes, `accept_inplace` and `rebuild_strict` are accepted for Theano's sake and have no effect.
    """
    keys = list(outputs) if isinstance(outputs, Mapping) else None
    is_single = not (outputs is None or isinstance(outputs, list | tuple | Mapping))
    listed = [outputs] if is_single else outputs.values() if keys is not None else outputs or ()
    variables = [as_tensor_variable(output.variable if isinstance(output, Out) else output) for output in listed]
    signature = Signature(inputs, bool(allow_input_downcast))
    updates = [*pairs(updates, "updates"), *signature.updates]
    graph = assemble(signature.variables, variables, updates, givens, no_default_updates, on_unused_input or "raise")
    guard = mode if isinstance(mode, NanGuardMode) else NanGuardMode(True, False, False) if check_nan else None
    return Function(graph, signature, keys, is_single, name, bool(profile), guard)


class Function:
    """Returns NumPy arrays, or tensors on the device if any argument is a torch tensor."""

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        keys: list[Any] | None,
        is_single: bool,
        name: str | None,
        profile: bool,
        guard: NanGuardMode | None,
    ) -> None:
        self._graph, self._keys, self._is_single, self._guard = graph, keys, is_single, guard
        inputs = signature.variables
        self.name, self.inputs, self._signature = name, inputs, signature
        self._backend = devices.current_backend()
        self.profile = Profile(name, self._backend.name) if profile else None
        planned = graph, self._backend, self.profile
        self._plans = GuardedPlans(*planned, guard) if guard else Plans(*planned)
        self._shared: list[SharedVariable] = graph.leaves[len(inputs) :]  # type: ignore[assignment]
        updated = set(graph.updated)
        self._updated = {k: x for k, x in enumerate(self._shared, len(inputs)) if x in updated}
        self._converters = signature.converters(self._backend)
        self._turn = Turn(x.turn for x in self._shared)
        self._repeat: Runner = _never  # runs a call that is just like the last one, or gives None

    def __getstate__(self) -> tuple[Any, ...]:
        """The graph as it was written, and the options. A copy compiles for the device of its own process."""
        graph = dataclasses.replace(self._graph)
        return graph, self._signature, self._keys, self._is_single, self.name, bool(self.profile), self._guard

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Function.__init__(self, *state)

    def get_shared(self) -> list[SharedVariable]:
        """The shared variables that it reads or updates, random states and the defaults that it updates included."""
        return list(self._shared)

    @property
    def maker(self) -> SimpleNamespace:
        """Theano's way to the graph as it is compiled."""
        graph = self._plans.graph
        return SimpleNamespace(fgraph=SimpleNamespace(inputs=graph.leaves, outputs=graph.optimised))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        turn = self._turn
        while True:  # `turn.taken()`, written out because that costs as much as a small call
            with (lock := turn.lock):
                if lock is not turn.lock:
                    continue
                if turn.is_running:
                    raise RuntimeError(f"{self!r} was called from inside its own call: call a copy.copy of it there")
                try:
                    turn.is_running = True
                    if kwargs or (results := self._repeat(*args, *map(_data_of, self._shared))) is None:
                        results = self._call(args, kwargs)
                finally:
                    turn.is_running = False
            break
        return results[0] if self._is_single else results if self._keys is None else dict(zip(self._keys, results))

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        backend, arrays = self._backend, self._arguments(args, kwargs)
        if (results := self._repeat(*arrays, *map(_data_of, self._shared))) is None:
            self._add_shared(arrays)
            run, resized = self._plans.for_call(arrays)
            self._repeat = run if backend.uses_numpy and not resized else _never
            results = run(*arrays)
            for variable in reversed(resized):
                variable.hold(results.pop(), backend, is_lent=False)
        if any(map(is_torch_tensor, [*args, *kwargs.values()])):
            return list(map(to_torch, results))
        return results if backend.uses_numpy else list(map(to_numpy, results))

    def explain(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Explanation:
        """The plan for a call with these arguments, on this function's device or for a GPU such as "sm_90".

        Without arguments it is the plan for the latest call. It needs no GPU and runs no kernel.
        """
        arrays = self._arguments(args, kwargs) if args or kwargs or not self.inputs else None
        with self._turn.taken():
            return explain(self._plans, None if arrays is None else arrays + [x.data for x in self._shared], target)

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        names = self._signature.names
        if len(args) > len(names):
            raise TypeError(f"{self!r} takes {len(names)} arguments, but got {len(args)}")
        given = dict(enumerate(args))
        for name, value in kwargs.items():
            if names.count(name) != 1:
                raise TypeError(f"{self!r} has {'several inputs' if name in names else 'no input'} named {name!r}")
            if names.index(name) in given:
                raise TypeError(f"{self!r} got two values for {name!r}")
            given[names.index(name)] = value
        given = self._signature.with_defaults(given)
        for k, x in enumerate(self.inputs):
            if k not in given:
                raise TypeError(f"{self!r} takes {len(names)} arguments, and is missing argument {k}, {describe(x)}")
        return tuple(given[k] for k in range(len(names)))

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if kwargs or len(args) != len(self.inputs):
            args = self._in_order(args, kwargs)
        return list(map(operator.call, self._converters, args))

    def _add_shared(self, arrays: list[Any]) -> None:
        backend = self._backend
        for x in self._shared:
            if x.backend is not backend:
                x.hold(x.tensor, backend, x.is_lent)
            arrays.append(x.data)
        for k, x in self._updated.items():
            if x.is_lent:
                self._separate(arrays, k)

    def _separate(self, arrays: list[Any], updated: int) -> None:
        """Kernels write updates in place, so nothing else that the call reads may be in that memory."""
        for k, array in enumerate(arrays):
            if k != updated and devices.overlap(array, arrays[updated]):
                arrays[k] = devices.copy_of(array)
                if k in self._updated:
                    self._updated[k].hold(arrays[k], self._backend, is_lent=False)

    def __getitem__(self, key: Variable | str | int) -> Any:
        """The present default of an input."""
        return self._signature.default(key).get_value()

    def __setitem__(self, key: Variable | str | int, value: Any) -> None:
        self._signature.default(key).set_value(value)

    def __repr__(self) -> str:
        graph = self._plans.graph
        inputs = ", ".join(f"{x.type}" if x.name is None else f"{x.name}: {x.type}" for x in self.inputs)
        outputs = ", ".join(str(x.type) for x in graph.outputs[: len(graph.outputs) - len(graph.updated)])
        updates = f", updates {len(graph.updated)} shared" if graph.updated else ""
        return f"<lazyt function {self.name or ''}({inputs}) -> ({outputs}){updates}>"


def evaluate(variable: Variable, values: Mapping[Variable, Any]) -> Any:
    """`variable.eval(values)`. The function is kept with the variable, for the next such call."""
    if not isinstance(values, Mapping):
        raise TypeError(f"eval takes a dict from placeholders to values, as in y.eval({{x: data}}), not {values!r:.80}")
    compiled = variable.__dict__.setdefault("_compiled", {})
    key = (config.device, *map(id, values))
    if key not in compiled:
        compiled[key] = function(list(values), variable, on_unused_input="ignore")
    return compiled[key](*values.values())
