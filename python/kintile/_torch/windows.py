"""Decompositions of convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from kintile import _core as kt
from kintile._kernel import Kernel
from kintile._recipes import derived_key, recipe_of
from kintile._torch import autograd

aten = torch.ops.aten


def sliding(
    image: kt.Input, outer: list[kt.Dim], taps: list[kt.Dim], *steps: tuple[int, ...]
) -> tuple[list[kt.Dim], kt.Expr]:
    """The dims of a window's places, and its pixel. `steps` are stride, padding, dilation."""
    places: list[kt.Dim] = []
    reads = []
    inside: Any = True
    for side, tap, step, pad, gap in zip(image.dims[len(outer) :], taps, *steps, strict=True):
        spare = side.size + 2 * pad - gap * (tap.size - 1) - 1
        places.append(kt.Dim(f"at{len(places)}", size=spare // step + 1))
        reads.append(places[-1] * step + tap * gap - pad)
        if pad:
            inside = inside & (reads[-1] >= 0) & (reads[-1] < side.size)
    pixel = image[*outer, *reads]
    return places, pixel if inside is True else kt.select(inside, pixel, 0)


def key_of(algorithm: kt.Algorithm) -> str:
    kernel = Kernel(algorithm, None, None)
    recipe_of(kernel._key)
    return kernel._key


@cache
def convolution_key(
    stride: tuple[int, ...], padding: tuple[int, ...], dilation: tuple[int, ...]
) -> str:
    n, group, c, o = map(kt.Dim, ["n", "group", "c", "o"])
    axes = range(len(stride))
    sides, taps = [kt.Dim(f"side{axis}") for axis in axes], [kt.Dim(f"tap{axis}") for axis in axes]
    image, weight = kt.Input("image", n, group, c, *sides), kt.Input("weight", group, o, c, *taps)
    places, pixel = sliding(image, [n, group, c], taps, stride, padding, dilation)
    result = kt.Func("result")
    result[n, group, o, *places] = kt.sum([c, *taps], pixel * weight[group, o, c, *taps])
    return key_of(kt.Algorithm("convolution", [image, weight], [result]))


def grouped(x: Tensor, weight: Tensor, options: Sequence[Any]) -> tuple[str, list[Tensor]] | None:
    *steps, transposed, _, groups = options
    if transposed or not x.is_floating_point():
        return None
    rank = x.dim() - 2
    key = convolution_key(*(tuple(map(int, step)) * (rank // len(step)) for step in steps))
    return key, [x.unflatten(1, (groups, -1)), weight.unflatten(0, (groups, -1))]


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    """Strides and the like are part of the kernel, so they may not stay symbols."""
    if not pytree.tree_any(lambda leaf: isinstance(leaf, torch.SymInt), options):
        return NotImplemented
    return aten.convolution(x, weight, bias, *pytree.tree_map_only(torch.SymInt, int, options))


def convolution_backward(given: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> Any:
    *options, wanted = options  # type: ignore[assignment]
    if not (call := grouped(x, weight, options)):
        return NotImplemented
    inputs = [*call[1], given.unflatten(1, (options[-1], -1))]
    gradients = [
        autograd.run(derived_key(call[0], "whole", [at]), inputs, "", [0.0])[0].view(tensor.shape)
        if wanted[at]
        else None
        for at, tensor in enumerate((x, weight))
    ]
    return *gradients, given.sum([0, *range(2, x.dim())]) if wanted[2] else None


def pairs(size: Any, stride: Any, *others: Any) -> list[list[int]]:
    lists = [
        [value] if isinstance(value, int) else list(value)
        for value in (size, stride or size, *others)
    ]
    return [values * (2 // len(values)) for values in lists]


def max_pool(
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    if ceil_mode or not x.is_floating_point():
        return NotImplemented
    size, stride, padding, dilation = pairs(size, stride, padding, dilation)
    windows = F.pad(x, [padding[1]] * 2 + [padding[0]] * 2, value=-math.inf)
    for axis in 0, 1:
        reach = dilation[axis] * (size[axis] - 1) + 1
        windows = windows.unfold(x.dim() - 2 + axis, reach, stride[axis])[..., :: dilation[axis]]
    rows, cols = (
        torch.arange(windows.shape[axis - 4], device=x.device)[:, None] * stride[axis]
        + torch.arange(size[axis], device=x.device) * dilation[axis]
        - padding[axis]
        for axis in (0, 1)
    )
    rows, cols = rows[:, None, :, None], cols[:, None]
    place, top = rows * x.shape[-1] + cols, windows.amax((-2, -1), keepdim=True)
    # PyTorch takes the last NaN, or else the first maximum from the image's corner on.
    counts = (windows == top) & (rows >= 0) & (cols >= 0)
    rank = torch.where(windows.isnan(), -1 - place, torch.where(counts, place, 2**62))
    best = rank.amin((-2, -1))
    return top[..., 0, 0], torch.where(best < 0, -1 - best, best)


def max_pool_backward(given: Tensor, x: Tensor, *options: Any) -> Tensor:
    zeros = given.new_zeros(*x.shape[:-2], x.shape[-2] * x.shape[-1])
    return zeros.scatter_add(-1, options[-1].flatten(-2), given.flatten(-2)).view(x.shape)


@cache
def pooling_key(size: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]) -> str:
    n, *sides = map(kt.Dim, ["n", "side0", "side1"])
    taps = [kt.Dim(f"tap{axis}", size=count) for axis, count in enumerate(size)]
    image, result = kt.Input("image", n, *sides), kt.Func("result")
    places, pixel = sliding(image, [n], taps, stride, padding, (1, 1))
    result[n, *places] = kt.sum(taps, pixel) / kt.Param("divisor")
    return key_of(kt.Algorithm("average_pool", [image], [result]))


def as_kernel(
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> tuple[str, list[float]] | None:
    """The key of the kernel that takes these means, and the values of its params."""
    size, stride, padding = (tuple(map(int, pair)) for pair in pairs(size, stride, padding))
    if ceil_mode or (any(padding) and not count_include_pad):
        return None
    return pooling_key(size, stride, padding), [0.0, float(divisor_override or math.prod(size))]


def average_pool(x: Tensor, *options: Any) -> Any:
    if not x.is_floating_point() or not (call := as_kernel(*options)):
        return NotImplemented
    (means,) = autograd.run(call[0], [x.flatten(0, -3)], "divisor", call[1])
    return means.view(*x.shape[:-2], *means.shape[1:])


def average_pool_backward(given: Tensor, x: Tensor, *options: Any) -> Any:
    if not (call := as_kernel(*options)):
        return NotImplemented
    key, inputs = derived_key(call[0], "whole", [0]), [x, given]
    images = [tensor.flatten(0, -3) for tensor in inputs]
    return autograd.run(key, images, "divisor", call[1])[0].view(x.shape)


def adaptive_pool_backward(given: Tensor, x: Tensor) -> Any:
    (rows, rest), (cols, more) = (
        divmod(int(x.shape[axis]), int(given.shape[axis])) for axis in (-2, -1)
    )
    if rest or more:
        return NotImplemented
    return (given / (rows * cols)).repeat_interleave(rows, -2).repeat_interleave(cols, -1)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: convolution,
    aten.convolution_backward.default: convolution_backward,
    aten.max_pool2d_with_indices.default: max_pool,
    aten.max_pool2d_with_indices_backward.default: max_pool_backward,
    aten._adaptive_avg_pool2d_backward.default: adaptive_pool_backward,
    aten.avg_pool2d.default: average_pool,
    aten.avg_pool2d_backward.default: average_pool_backward,
}
