"""Trees: tuples and dictionaries, nested in any way, whose leaves are arrays or tensors."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Tree: TypeAlias = Any
KeyPath: TypeAlias = tuple[str | int, ...]  # the keys and positions that lead to a leaf
BRANCHES = dict, tuple


def leaves(tree: Tree) -> list[Any]:
    """The leaves in order. None is a tree without any."""
    if not isinstance(tree, BRANCHES):
        return [] if tree is None else [tree]
    found = []
    for branch in tree.values() if isinstance(tree, dict) else tree:
        found += leaves(branch)
    return found


def leaves_by_path(tree: Tree, path: KeyPath = ()) -> dict[KeyPath, Any]:
    """The leaves in order, by their paths. A tree that is a single leaf has the empty path."""
    if not isinstance(tree, BRANCHES):
        return {} if tree is None else {path: tree}
    found: dict[KeyPath, Any] = {}
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
        found |= leaves_by_path(branch, (*path, key))
    return found


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """The same structure, with `function` applied to each leaf and its matches in `others`."""
    if not isinstance(tree, BRANCHES):
        return None if tree is None else function(tree, *others)
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key], *(o[key] for o in others)) for key in tree}
    if others:
        items = [map_leaves(function, *branches) for branches in zip(tree, *others, strict=True)]
    else:
        items = [map_leaves(function, branch) for branch in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def with_leaves(tree: Tree, new_leaves: Iterable[Any]) -> Tree:
    """The same structure around other leaves."""
    remaining = iter(new_leaves)
    if not isinstance(tree, BRANCHES):
        return None if tree is None else next(remaining)
    return map_leaves(lambda _: next(remaining), tree)


def lists_as_tuples(value: Any) -> Tree:
    """Nested lists, tuples and dictionaries as a tree."""
    if isinstance(value, list):
        return tuple(map(lists_as_tuples, value))
    return map_leaves(lists_as_tuples, value) if isinstance(value, BRANCHES) else value


def subscripted(name: str, path: KeyPath) -> str:
    """A leaf as Python writes it, such as `x['id']`."""
    return name + "".join(f"[{key!r}]" for key in path)


def leaf_name(kind: str, path: KeyPath) -> str:
    """A leaf's name in logs and exported files: its keys, or for want of one `output_0`."""
    keys = path if path and isinstance(path[0], str) else (kind, *path)
    return "_".join(map(str, keys))
