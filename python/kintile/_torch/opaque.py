"""A graph's calls of PyTorch's own operators: as JSON, and back."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

ENUMS = torch.dtype, torch.layout, torch.memory_format


def encoded(value: Any, place_of: Callable[[Any], int | None]) -> Any:
    """`place_of` gives a tensor's place among the step's inputs, and None for any other value."""
    if (place := place_of(value)) is not None:
        return {"input": place}
    if isinstance(value, list | tuple):
        return [encoded(item, place_of) for item in value]
    if isinstance(value, ENUMS):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return "cpu"
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise NotImplementedError(f"it takes {value}, which a graph cannot hold")


def as_tensor(array: np.ndarray) -> Tensor:
    """A view. PyTorch takes NumPy's bf16 and 8-bit floats only as integers."""
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def run(name: str, arguments: str, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
    def decoded(value: Any) -> Any:
        match value:
            case {"input": int(place)}:
                return as_tensor(inputs[place])
            case {"torch": str(member)} if isinstance(getattr(torch, member, None), ENUMS):
                return getattr(torch, member)
        return [decoded(item) for item in value] if isinstance(value, list) else value

    try:
        space, packet, overload = name.split(".")
        operator = getattr(getattr(getattr(torch.ops, space), packet), overload)
    except (AttributeError, ValueError):
        raise RuntimeError(f"the graph calls {name}, which PyTorch does not know") from None
    # A graph may come from a file, and should only compute.
    if operator._schema.is_mutable or any(x.name == "filename" for x in operator._schema.arguments):
        raise RuntimeError(f"the graph calls {name}, which has effects")
    args, kwargs = json.loads(arguments)
    with torch.no_grad():
        result = operator(*decoded(args), **{key: decoded(part) for key, part in kwargs.items()})
    tensors = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]
    found, wanted = [list(x.shape) for x in tensors], [list(x.shape) for x in outputs]
    if found != wanted:
        raise RuntimeError(f"{name} gave the shapes {found}, but the graph needs {wanted}")
    for target, tensor in zip(outputs, tensors, strict=True):
        as_tensor(target).copy_(tensor)
