"""What Python and NumPy ask of a value that a symbolic variable cannot give, and what to write instead."""

from typing import Any

import lazyt

_FOR_THE_VALUE = "for its value, compile it with lazyt.function or call its .eval()"


def _refusal(problem: str, kind: type[Exception] = TypeError) -> Any:
    def refuse(self: Any, *args: Any, **kwargs: Any) -> Any:
        under_jit = (
            " (under jit, the arguments in static_argnames stay plain)" if lazyt.core.expr.is_tracing.get() else ""
        )
        raise kind(f"{lazyt.core.expr.describe(self)} is symbolic and {problem}{under_jit}")

    return refuse


def _absent(problem: str) -> Any:
    """An attribute that `hasattr` does not find, since programs tell kinds of array apart that way."""
    return property(_refusal(problem, AttributeError))


class Refusals:
    """The methods of `Variable` that only explain. Python's own errors would name neither the variable nor a fix."""

    __slots__ = ()

    __len__ = _refusal("has no len(): use x.shape[0], and lazyt.scan to loop over its rows")
    __index__ = _refusal(
        "is not a Python integer: instead of range(n), items[i] or np.zeros(n), "
        "use lazyt.scan(..., n_steps=n), T.stack(items)[i] or T.zeros(n)"
    )
    __int__ = _refusal(f"is not a Python integer: use T.cast(x, 'int64'), or {_FOR_THE_VALUE}")
    __float__ = _refusal(f"is not a Python float: use T.exp and the like instead of math.exp, or {_FOR_THE_VALUE}")
    __array__ = _refusal(
        f"is not a NumPy array: use T.stack([x, y]) to join and T.constant(array)[i] to index, or {_FOR_THE_VALUE}"
    )
    item = tolist = numpy = _absent(f"holds no numbers yet: {_FOR_THE_VALUE}")
    get_value = set_value = _absent(f"is not a shared variable, which lazyt.shared makes: {_FOR_THE_VALUE}")
    _formatted = _refusal(f"has no number to format: {_FOR_THE_VALUE}")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a symbolic variable cannot be assigned to: use x = T.set_subtensor(x[index], value)")

    def __format__(self, spec: str) -> str:
        return self._formatted() if spec else str(self)
