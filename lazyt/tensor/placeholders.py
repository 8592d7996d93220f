"""Typed placeholders: `scalar` to `tensor7`, their dtype-prefixed forms, and their plurals."""

from collections.abc import Callable, Iterable
from typing import Any

from lazyt.core.errors import not_a_name
from lazyt.core.expr import TensorType, Variable


def tensor(dtype: Any = None, broadcastable: Iterable[bool] = (), name: str | None = None) -> Variable:
    """A placeholder with an axis for each entry of `broadcastable`, which says whether that axis has size 1."""
    if not isinstance(name, str | None):
        raise not_a_name(name)
    return TensorType(dtype, broadcastable)(name)


def _maker(*broadcastable: bool) -> Callable[..., Variable]:
    def make(name: str | None = None, dtype: Any = None) -> Variable:
        """A placeholder, of dtype floatX unless another is given."""
        if isinstance(dtype, int | tuple | list):
            raise not_a_name(dtype if isinstance(name, str | None) else (name, dtype))
        return tensor(dtype, broadcastable, name)

    return make


def _plural(make: Callable[..., Variable]) -> Callable[..., Any]:
    def make_several(*names: Any) -> Any:
        """Several placeholders, from their number, their names, or one string of one-letter names."""
        if len(names) == 1:
            names = (None,) * names[0] if isinstance(names[0], int) else tuple(names[0])
        if not all(isinstance(name, str | None) for name in names):
            raise not_a_name(names)
        made = [make(name) for name in names]
        return made[0] if len(made) == 1 else made

    return make_several


_PREFIXES = {"b": "int8", "w": "int16", "i": "int32", "l": "int64", "f": "float32", "d": "float64"}
_KINDS = {
    "scalar": (),
    "vector": (False,),
    "matrix": (False, False),
    "row": (True, False),
    "col": (False, True),
    "tensor3": (False,) * 3,
    "tensor4": (False,) * 4,
    "tensor5": (False,) * 5,
    "tensor6": (False,) * 6,
    "tensor7": (False,) * 7,
}


def _constructors() -> dict[str, Callable[..., Any]]:
    made: dict[str, Callable[..., Any]] = {}
    for kind, broadcastable in _KINDS.items():
        typed: dict[str, Callable[..., Variable]] = {
            prefix: TensorType(dtype, broadcastable) for prefix, dtype in _PREFIXES.items()
        }
        for prefix, make in {"": _maker(*broadcastable), **typed}.items():
            made[prefix + kind] = make
            made[prefix + ("matrices" if kind == "matrix" else kind + "s")] = _plural(make)
    return made


CONSTRUCTORS = _constructors()
