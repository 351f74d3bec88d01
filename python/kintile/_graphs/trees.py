"""Arrays within nested arguments and results, each named by its path."""

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

DEEPEST = 32

Change = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Slot:
    """Stands for an array, by its place in a flat list."""

    index: int


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def mapped(tree: Any, change: Change, path: str = "", depth: int = 0) -> Any:
    """A copy with each leaf changed. Keys are visited in sorted order, as JAX visits them."""
    if depth > DEEPEST:
        raise ValueError(f"{path[:80]} is nested deeper than the limit of {DEEPEST}")

    def each(parts: Mapping[Any, Any]) -> dict[Any, Any]:
        found = {
            key: mapped(parts[key], change, f"{path}.{key}" if path else str(key), depth + 1)
            for key in sorted(parts, key=lambda key: (type(key).__name__, key))
        }
        return {key: found[key] for key in parts}

    if isinstance(tree, Slot | type) or tree is None:
        return change(path, tree)
    if isinstance(tree, list | tuple):
        items = each(dict(enumerate(tree))).values()
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if type(tree) is dict:
        return each(tree)
    if jax := sys.modules.get("jax"):
        pairs, structure = jax.tree_util.tree_flatten_with_path(tree, lambda x: x is not tree)
        if len(pairs) != 1 or pairs[0][1] is not tree:
            names = [jax.tree_util.keystr(keys, simple=True) for keys, _ in pairs]
            return structure.unflatten(
                [
                    mapped(part, change, f"{path}.{name}", depth + 1)
                    for name, (_, part) in zip(names, pairs, strict=True)
                ]
            )
    if isinstance(tree, Mapping):
        kind: Any = type(tree)
        return kind(each(tree))
    # An object such as a key cache is taken apart only if it holds arrays.
    if not is_array(tree) and not callable(tree) and holds_arrays(tree, DEEPEST // 4):
        other = copy.copy(tree)
        vars(other).update(each(vars(tree)))
        return other
    return change(path, tree)


def holds_arrays(value: Any, depth: int) -> bool:
    if isinstance(value, Slot) or is_array(value):
        return True
    if depth == 0 or callable(value):
        return False
    if not isinstance(value, list | tuple):
        value = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()
    return any(holds_arrays(part, depth - 1) for part in value)


def leaves_of(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def note(path: str, leaf: Any) -> Any:
        if path in found:
            raise ValueError(f"two arguments have the path '{path}'")
        return found.setdefault(path, leaf)

    mapped(tree, note)
    return found


def with_slots(tree: Any) -> tuple[Any, list[Any]]:
    """The tree without its arrays, and those."""
    arrays: list[Any] = []

    def take(_: str, leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        arrays.append(leaf)
        return Slot(len(arrays) - 1)

    return mapped(tree, take), arrays


def filled(template: Any, arrays: Any) -> Any:
    return mapped(template, lambda _, leaf: arrays[leaf.index] if isinstance(leaf, Slot) else leaf)


def to_json(template: Any) -> Any:
    """An object of any other class becomes a dict of its fields."""
    if isinstance(template, Slot):
        return {"array": template.index}
    if isinstance(template, list | tuple):
        return {"list" if isinstance(template, list) else "tuple": list(map(to_json, template))}
    if template is None or isinstance(template, bool | int | float | str):
        return template
    if not holds_arrays(template, DEEPEST):
        return repr(template)
    fields = template if isinstance(template, Mapping) else getattr(template, "__dict__", None)
    pairs = (leaves_of([template]) if fields is None else fields).items()
    return {"dict": [[k if isinstance(k, int) else str(k), to_json(part)] for k, part in pairs]}


def from_json(value: Any) -> Any:
    match value:
        case {"array": int(index)}:
            return Slot(index)
        case {"list": list(items)}:
            return list(map(from_json, items))
        case {"tuple": list(items)}:
            return tuple(map(from_json, items))
        case {"dict": list(pairs)}:
            return {key: from_json(part) for key, part in pairs}
    return value
