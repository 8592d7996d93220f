"""A digest of all that compiling a graph depends on, the same in every process."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from lazyt.core.expr import Variable


class _Opaque(Exception):
    """The graph holds something of the user's, such as a function, that another process may define otherwise."""


class Fingerprint:
    """`digest` is None for a graph that has none. `arrays` are its constants, in an order that the digest fixes."""

    def __init__(self, roots: Sequence[Sequence[Variable]]) -> None:
        self.arrays: list[np.ndarray] = []
        self._nodes: list[Variable] = []
        self._numbers: dict[int, int] = {}
        try:
            words = [self._spelled(roots)]
            for node in self._nodes:  # which grows as nodes are met
                details = node.operands, node.attr, node.name, getattr(node, "ends", None)
                kind = node.type.dtype, node.type.broadcastable, node.type.strength.value
                words.append((node.op.value, kind, node.origin, self._spelled(details)))
        except _Opaque:
            self.digest = None
            return
        digest = hashlib.sha256(repr(words).encode())
        for array in self.arrays:
            digest.update(repr((array.dtype, array.shape)).encode())
            digest.update(array.reshape(-1).view(np.uint8).data)
        self.digest = digest.hexdigest()

    def _spelled(self, part: Any) -> Any:
        if part is None or type(part) in (str, int, float, bool):
            return part
        if isinstance(part, Variable | np.ndarray):
            met: list[Any] = self._nodes if isinstance(part, Variable) else self.arrays
            if id(part) not in self._numbers:
                self._numbers[id(part)] = len(met)
                met.append(part)
            return {met is self.arrays: self._numbers[id(part)]}
        if isinstance(part, tuple | list):
            return [self._spelled(item) for item in part]
        if isinstance(part, Mapping | frozenset):
            return self._spelled(list(part.items()) if isinstance(part, Mapping) else sorted(part))
        if isinstance(part, Enum | np.generic) or (isinstance(part, type) and issubclass(part, Exception)):
            return (repr(part),)
        if dataclasses.is_dataclass(part) and type(part).__module__.startswith("lazyt."):
            values = [getattr(part, field.name) for field in dataclasses.fields(part) if field.init]
            return type(part).__name__, self._spelled(values)
        raise _Opaque
