"""Nested tuples, lists, dicts and slices, as their leaves and a hashable account of everything else."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

# None for a leaf, (type, keys, structures) for a container, and (None, identity, value) for a fixed value.
Structure = Any


def flatten(tree: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> Structure:
    """Append the leaves of `tree` to `leaves`. What is neither a leaf nor a container stays in the structure."""
    if is_leaf(tree):
        leaves.append(tree)
        return None
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([flatten(item, is_leaf, leaves) for item in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([flatten(item, is_leaf, leaves) for item in tree.values()])
    if isinstance(tree, slice):
        return slice, None, tuple([flatten(item, is_leaf, leaves) for item in (tree.start, tree.stop, tree.step)])
    if not isinstance(tree, Hashable):
        raise TypeError(f"expected arrays, tuples, lists, dicts or hashable values, got a {type(tree).__name__}")
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but each means another program.
    return None, repr(tree) if isinstance(tree, float) else type(tree), tree


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """The tree that `flatten` took apart, with other leaves."""
    if structure is None:
        return next(leaves)
    container, keys, content = structure
    if container is None:
        return content
    items = [unflatten(item, leaves) for item in content]
    if container is dict:
        return dict(zip(keys, items))
    return container(*items) if container is slice or hasattr(container, "_fields") else container(items)


def mapped(function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """`tree` with `function` applied to each leaf."""
    leaves: list[Any] = []
    structure = flatten(tree, is_leaf, leaves)
    return unflatten(structure, map(function, leaves))


class Fixed:
    """Keeps a tree out of the leaves: it is hashable if the tree's parts are, and equal only to its exact like."""

    __slots__ = ("structure",)

    def __init__(self, tree: Any) -> None:
        self.structure = flatten(tree, lambda _: False, [])

    @property
    def tree(self) -> Any:
        return unflatten(self.structure, iter(()))

    def __hash__(self) -> int:
        return hash(self.structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self.structure == other.structure


def released(value: Any) -> Any:
    """The tree in a `Fixed`, and anything else as it is."""
    return value.tree if isinstance(value, Fixed) else value
