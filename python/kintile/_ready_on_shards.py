"""The ready calls on shards. They do not broadcast, but leading axes of one may be left out."""

from functools import lru_cache
from typing import Any

from kintile import _core, kernels
from kintile._shape_rules import RULES
from kintile._shard import Shard, call_on_shards


@lru_cache(64)
def kernel_of(name: str, machine: Any, schedule: Any, **options: Any) -> _core.Kernel:
    return _core.compile(getattr(kernels, name)(**options), machine, schedule)


def padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (*(1,) * rank, *shape)[len(shape) :]


def with_rank(value: Any, rank: int) -> Any:
    """Adds leading axes of one element, or takes them away."""
    if value.ndim == rank:
        return value
    if not isinstance(value, Shard):
        return value.reshape(padded(value.shape, rank))
    return Shard(with_rank(value.local_array, rank), padded(value.whole_shape, rank))


def result_rank(name: str, given: list[Any]) -> int:
    rule = RULES[name]
    # The result of attention has the rank of q, whatever axes k and v leave out.
    deciding = given if name == "matmul" else given[:1]
    pairs = zip(rule.arguments, deciding, strict=False)
    return len(rule.result) + max(int(x.ndim) - len(argument.dims) for argument, x in pairs)


def call(name: str, arrays: list[Any], rest: tuple[Any, ...], **options: Any) -> Any:
    machine, schedule, out = rest
    kernel = kernel_of(name, machine, schedule, **options)
    given = [array for array in arrays if array is not None]
    ranks = [len(source.dims) for source in kernel.algorithm.inputs]
    inputs = [with_rank(x, max(rank, x.ndim)) for x, rank in zip(given, ranks, strict=True)]
    rank = len(kernel.algorithm.outputs[0].dims)
    result = call_on_shards(
        kernel, inputs, out if out is None else with_rank(out, max(rank, out.ndim)), {}
    )
    if out is not None:
        return out
    return with_rank(result, result_rank(name, given))


def matmul(a: Any, b: Any, *rest: Any) -> Any:
    if min(a.ndim, b.ndim) < 2:
        raise ValueError("matmul: with shards, a and b must be matrices")
    return call("matmul", [a, b], rest)


def along_last_axis(name: str, x: Any, axis: int, *rest: Any) -> Any:
    if axis not in (-1, x.ndim - 1):
        raise ValueError(f"{name}: with shards, the axis must be the last")
    return call(name, [x], rest)


def softmax(*arguments: Any) -> Any:
    return along_last_axis("softmax", *arguments)


def log_softmax(*arguments: Any) -> Any:
    return along_last_axis("log_softmax", *arguments)


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    causal: Any,
    scale: Any,
    window: Any,
    softcap: Any,
    *rest: Any,
) -> Any:
    kind = None
    if mask is not None:
        kind = "bool" if "bool" in str(getattr(mask, "local_array", mask).dtype) else "additive"
    return call(
        "attention",
        [q, k, v, mask],
        rest,
        mask=kind,
        causal=causal,
        scale=scale,
        window=window,
        softcap=softcap,
    )


def layer_norm(x: Any, weight: Any, bias: Any, eps: float, *rest: Any) -> Any:
    return call(
        "layer_norm",
        [x, weight, bias],
        rest,
        weight=weight is not None,
        bias=bias is not None,
        eps=eps,
    )


def rms_norm(x: Any, weight: Any, eps: float | None, *rest: Any) -> Any:
    return call("rms_norm", [x, weight], rest, weight=weight is not None, eps=eps)


def mlp(x: Any, w1: Any, w2: Any, *rest: Any) -> Any:
    return call("mlp", [x, w1, w2], rest)


def cross_entropy(logits: Any, labels: Any, *rest: Any) -> Any:
    return call("cross_entropy", [logits, labels], rest)


def conv2d(x: Any, w: Any, stride: Any, padding: Any, *rest: Any) -> Any:
    return call("conv2d", [x, w], rest, stride=stride, padding=padding)
