"""From a user's arguments to the operator, and from its results to `out`."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from kintile import _core
from kintile._torch import batching  # noqa: F401 - it registers the rules of vmap
from kintile._torch.autograd import LIBRARY, run, runner_of, signature_of
from kintile._torch.signature import FLOAT_TYPES, TYPES


def tensor(value: Any) -> Tensor:
    if isinstance(value, (np.ndarray, np.generic)):
        return from_numpy(value)
    if not isinstance(value, Tensor):
        raise TypeError(
            f"an input must be a NumPy array or a PyTorch tensor, not {type(value).__name__}"
        )
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(
            "a kernel needs a dense tensor on the CPU or a GPU, not a sparse or nested one"
        )
    if type(value).__name__ == "DTensor":
        raise TypeError("a kernel takes no DTensor; pass its .full_tensor() or .to_local()")
    return value


def from_numpy(array: Any) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        return torch.tensor(array)
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("an input is a masked array; fill it first")
    # PyTorch takes neither bf16, nor reversed or byte-swapped arrays.
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(np.array(array, np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))


def is_autocast(x: Tensor, out: Any = None) -> bool:
    """As with PyTorch's operators, autocast leaves alone float64, and any call with `out`."""
    return (
        out is None
        and (x.is_cpu or x.is_cuda)
        and torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")
        and x.dtype in FLOAT_TYPES
    )


def narrowed(x: Tensor, out: Any = None) -> Tensor:
    """An operand of a product, in the type that autocast gives it."""
    return x.to(torch.get_autocast_dtype(x.device.type)) if is_autocast(x, out) else x


def widened(x: Tensor, out: Any = None) -> Tensor:
    """The operand of a softmax or a norm, which autocast makes float32 on a GPU alone."""
    return x.float() if x.is_cuda and is_autocast(x, out) else x


def number(name: str, value: Any) -> float:
    if isinstance(value, Tensor) and (
        (value.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(value).tangent is not None
    ):
        raise TypeError(
            f"{name} is a param, and a param has no derivative; detach it, or make it an Input"
        )
    return float(value)


def call(key: str, inputs: Sequence[Any], params: Mapping[str, Any]) -> Any:
    """One tensor, or a tuple."""
    numbers: dict[str, Any] = {name: number(name, value) for name, value in params.items()}
    tensors = [tensor(value) for value in inputs]
    # Where PyTorch has nothing to follow, its dispatcher would only add to a launch's time.
    if not torch.compiler.is_dynamo_compiling() and _core.obstacle_of(tuple(tensors)) == "gpu":
        return runner_of(key).kernel(tensors)(*tensors, **numbers)
    results = run(key, tensors, "\n".join(params), [0.0, *numbers.values()])
    return results[0] if len(results) == 1 else tuple(results)


AUTOCAST = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU).add(torch.DispatchKey.AutocastCUDA)


def run_under_autocast(key: str, inputs: list[Tensor], *params: Any) -> list[Tensor]:
    """Each float input takes its declared type, or else the widest of those that have none."""
    declared = [TYPES.get(source.get("dtype")) for source in signature_of(key).file["inputs"]]
    floats = {at: x.dtype for at, x in enumerate(inputs[: len(declared)]) if x.dtype in FLOAT_TYPES}
    shared = [dtype for at, dtype in floats.items() if declared[at] is None]
    widest = reduce(torch.promote_types, shared) if shared else torch.float32
    types = {at: declared[at] or widest for at in floats if declared[at] in (None, *FLOAT_TYPES)}
    with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
        cast = [x.to(types[at]) if at in types else x for at, x in enumerate(inputs)]
        results: list[Tensor] = run(key, cast, *params)
    return results


for autocast in "AutocastCPU", "AutocastCUDA":
    LIBRARY.impl("run", torch.compiler.disable(run_under_autocast), autocast)


def written(results: Any, out: Any) -> Any:
    """The results, in `out` if that is given."""
    if out is None:
        return results
    sources = results if isinstance(results, tuple) else (results,)
    targets = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(targets) != len(sources):
        raise TypeError(f"out has {len(targets)} arrays, but there are {len(sources)} results")
    for target, source in zip(targets, sources, strict=True):
        if not isinstance(target, Tensor):
            raise TypeError(
                f"out must be a tensor where PyTorch follows the call, not {type(target).__name__}"
            )
        if (tensor(target).requires_grad or source.requires_grad) and torch.is_grad_enabled():
            raise TypeError("out= cannot be used with tensors that require grad")
        if (target.shape, target.dtype, target.device) != (
            source.shape,
            source.dtype,
            source.device,
        ):
            raise ValueError(
                f"out is {target.dtype} {list(target.shape)} on {target.device}, "
                f"but the result is {source.dtype} {list(source.shape)} on {source.device}"
            )
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
    return targets if isinstance(results, tuple) else targets[0]
