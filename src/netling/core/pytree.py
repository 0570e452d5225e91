"""Trees: tuples and dictionaries, nested in any way, whose leaves are arrays or tensors."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Tree: TypeAlias = Any


def leaves(tree: Tree) -> list[Any]:
    """The leaves in order. None is a tree without any."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """The same structure, with `function` applied to each leaf and its matches in `others`."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, tuple):
        items = [map_leaves(function, *branches) for branches in zip(tree, *others, strict=True)]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return function(tree, *others)


def with_leaves(tree: Tree, new_leaves: Iterable[Any]) -> Tree:
    """The same structure around other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)
