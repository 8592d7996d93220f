"""Pickles and deep-copies a graph of any depth, with the standard `pickle` and `copy`.

Both recurse into an object's state, but not into an object that they have met. So the first node of a graph brings a
flat list of empty shells for the others, and only then their states.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from lazyt.core.graph import toposort

Reduced = tuple[Any, ...]


class _Progress:
    """The nodes that one pickler has met. It is written into the pickle, and so lives as long as the pickler's memo."""

    def __init__(self) -> None:
        self.met: dict[int, Any] = {}
        self.announced: Any = None  # the node that is about to be written as a shell

    def __reduce__(self) -> Reduced:
        return list, ()


class _Announcement:
    def __init__(self, progress: _Progress, node: Any) -> None:
        self.progress, self.node = progress, node

    def __reduce__(self) -> Reduced:
        self.progress.announced = self.node
        return _same, (self.node,)


class _Batch:
    """Loads as the state of the last of `nodes`, once it has given the others theirs."""

    def __init__(self, progress: _Progress, nodes: Sequence[Any]) -> None:
        self.progress, self.nodes = progress, nodes

    def __reduce__(self) -> Reduced:
        shells = [_Announcement(self.progress, node) for node in [*self.nodes[:-1], None]]
        return _fill, (self.progress, shells, [node.__getstate__() for node in self.nodes])


def _same(node: Any) -> Any:
    return node


def _fill(progress: object, shells: Sequence[Any], states: Sequence[Any]) -> Any:
    for shell, state in zip(shells[:-1], states):
        shell.__setstate__(state)
    return states[-1]


_current = threading.local()


def reduced(node: Any, shell: Reduced, links: Callable[[Any], Sequence[Any]]) -> Reduced:
    """The result of `node.__reduce__`. `shell` makes it without its state, which refers to the nodes `links(node)`."""
    progress = _current.progress() if hasattr(_current, "progress") else None
    if progress and progress.announced is node:
        progress.announced = None
        return shell
    if progress is None or id(node) in progress.met:  # no pickler asks twice, so this is another
        progress = _Progress()
        _current.progress = weakref.ref(progress)
    met = progress.met
    nodes = toposort([node], lambda other: [linked for linked in links(other) if id(linked) not in met])
    met.update(zip(map(id, nodes), nodes))
    return *shell, _Batch(progress, nodes)
