"""What each kernel of this process is made from, so that a framework can name it by a key.

A derived kernel's key is its source's, then a slash, its role
and the positions of the inputs whose gradients are wanted, as in "KEY/backward:0,2".

    whole              takes the inputs and the cotangents, and gives the gradients
    forward, backward  the same in two halves; the first also gives what the second reads
    batched            has one more leading dim on every input and output
    outputs            gives only some outputs, and the positions are theirs
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

from kintile import _core
from kintile._core import Algorithm, Machine

if TYPE_CHECKING:
    from kintile._core import _Schedule


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a kernel is made from."""

    algorithm: Algorithm
    machine: Machine | None
    """With None, it runs where its tensors are."""
    schedule: "_Schedule"


# A graph names a kernel by its contents, so that a graph which PyTorch has cached stays right.
RECIPES: weakref.WeakValueDictionary[str, Recipe] = weakref.WeakValueDictionary()

# XLA's programs call this target, and name a kernel by a number.
XLA_TARGET = "kintile"
OFFERED_TO_XLA: dict[int, Algorithm] = {}


def parts_of(key: str) -> tuple[str, str, list[int]]:
    source, _, last = key.rpartition("/")
    role, _, positions = last.partition(":")
    return source, role, [int(at) for at in positions.split(",") if at]


def derived_key(source: str, role: str, wanted: Sequence[int] = ()) -> str:
    return f"{source}/{role}:{','.join([str(at) for at in wanted])}"


@cache
def recipe_of(key: str) -> Recipe:
    source, role, wanted = parts_of(key)
    if not source:
        if key not in RECIPES:
            raise RuntimeError("a graph calls a kernel that this process has not compiled")
        return RECIPES[key]
    recipe = recipe_of(source)
    if role == "outputs":
        return Recipe(_core.with_outputs(recipe.algorithm, wanted), recipe.machine, None)
    if role == "batched":
        taken = _core.algorithm_json(recipe.algorithm)
        name = next(f"batch{at}" for at in count() if f'"batch{at}"' not in taken)
        return Recipe(_core.with_leading_dim(recipe.algorithm, name), recipe.machine, None)
    names = [recipe.algorithm.inputs[at].name for at in wanted]
    if role == "whole":
        return Recipe(_core.grad(recipe.algorithm, names), recipe.machine, None)
    forward, backward = _core.split_gradient(recipe.algorithm, names)
    if role == "forward":
        return Recipe(forward, recipe.machine, recipe.schedule)
    return Recipe(backward, recipe.machine, None)
