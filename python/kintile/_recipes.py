"""What each kernel of this process is made from, so that PyTorch's graphs can name it by a key."""

import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING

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
