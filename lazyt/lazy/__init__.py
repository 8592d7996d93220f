"""NumPy-style arrays whose operations are recorded, and fused when a value is asked for."""

from lazyt.lazy import calls, dispatch, indexing, namespace, views
from lazyt.lazy.array import LazyArray, asarray, eval
from lazyt.lazy.calls import accepts_lazy, record

__all__ = [
    "LazyArray",
    "accepts_lazy",
    "asarray",
    "calls",
    "dispatch",
    "eval",
    "indexing",
    "namespace",
    "record",
    "views",
]
