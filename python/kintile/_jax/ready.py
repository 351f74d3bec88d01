"""The ready calls for JAX's arrays: reshapes around one kernel."""

import math
from functools import lru_cache
from typing import Any

import jax.numpy as jnp

from kintile import _core, kernels
from kintile._jax.kernels import call
from kintile._kernel import Kernel
from kintile._recipes import recipe_of
from kintile._shape_rules import RULES


@lru_cache(maxsize=1024)
def key_of(name: str, machine: Any, schedule: Any, **options: Any) -> str:
    kernel = Kernel(getattr(kernels, name)(**options), machine, schedule)
    recipe_of(kernel._key)
    return kernel._key


def run(
    name: str, given: list[Any], place: tuple[Any, ...], params: Any = None, **options: Any
) -> Any:
    """Applies the call's shape rule. `place` is its machine, schedule and out."""
    rule, (machine, schedule, out) = RULES[name], place
    pairs = [(kind, x) for kind, x in zip(rule.arguments, given, strict=True) if x is not None]
    shapes = [x.shape for _, x in pairs]
    refusal = ValueError(f"{name}: {rule.refusal.format(*map(list, shapes))}")
    pairs = [
        (kind, jnp.expand_dims(x, kind.optional_axis or 0) if kind.is_short(x.shape) else x)
        for kind, x in pairs
    ]
    operands = [(len(kind.dims), x.shape) for kind, x in pairs if kind.leading == "own"]
    if any(len(shape) < rank for rank, shape in operands):
        raise refusal
    batch = jnp.broadcast_shapes(*[shape[: len(shape) - rank] for rank, shape in operands])
    inputs = []
    for kind, x in pairs:
        core = x.shape[x.ndim - len(kind.dims) :]
        if kind.leading == "stretched":
            core = tuple(rule.size_of(dim, [y.shape for _, y in pairs]) for dim in kind.dims)
        if kind.leading == "exact" and x.shape != batch:
            raise refusal
        if kind.leading != "none":
            x = jnp.broadcast_to(x, (*batch, *core)).reshape(math.prod(batch), *core)
        inputs.append(x)
    # A machine may be a file that changes, so only the host's kernels are remembered by name.
    machine = None if machine is None else _core.to_machine(machine)
    result = call(key_of(name, machine, schedule, **options), inputs, params or {}, out)
    sizes = zip(rule.result, result.shape[bool(operands) :], strict=True)
    return result.reshape(*batch, *(size for dim, size in sizes if not rule.lacks(dim, shapes)))


def matmul(a: Any, b: Any, *place: Any) -> Any:
    if a.ndim > 2 >= b.ndim:
        # One tall product, which reads b once.
        tall = run("matmul", [a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b], place)
        return tall.reshape(*a.shape[:-1], *tall.shape[1:])
    return run("matmul", [a, b], place)


def softmax(x: Any, axis: int, *place: Any) -> Any:
    return jnp.moveaxis(run("softmax", [jnp.moveaxis(x, axis, -1)], place), -1, axis)


def log_softmax(x: Any, axis: int, *place: Any) -> Any:
    return jnp.moveaxis(run("log_softmax", [jnp.moveaxis(x, axis, -1)], place), -1, axis)


def attention(q: Any, k: Any, v: Any, mask: Any, *rest: Any) -> Any:
    causal, scale, window, softcap, *place = rest
    return run(
        "attention",
        [q, k, v, mask],
        tuple(place),
        None if scale is None else {"scale": scale},
        mask=None if mask is None else "bool" if mask.dtype == bool else "additive",
        causal=causal,
        scale=None if scale is None else 1.0,
        window=window,
        softcap=softcap,
        grouped=q.shape[-3:-2] != k.shape[-3:-2],
    )


def layer_norm(x: Any, weight: Any, bias: Any, eps: float, *place: Any) -> Any:
    options = {"weight": weight is not None, "bias": bias is not None}
    return run("layer_norm", [x, weight, bias], place, {"eps": eps}, **options)


def rms_norm(x: Any, weight: Any, eps: float | None, *place: Any) -> Any:
    params = None if eps is None else {"eps": eps}
    return run("rms_norm", [x, weight], place, params, weight=weight is not None)


def mlp(x: Any, w1: Any, w2: Any, *place: Any) -> Any:
    return run("mlp", [x, w1, w2], place)


def cross_entropy(logits: Any, labels: Any, *place: Any) -> Any:
    return run("cross_entropy", [logits, labels], place)


def linear_cross_entropy(x: Any, weight: Any, labels: Any, ignore_index: int, *place: Any) -> Any:
    return run("linear_cross_entropy", [x, weight, labels], place, ignore_index=ignore_index)


def conv2d(x: Any, w: Any, stride: Any, padding: Any, *place: Any) -> Any:
    stride, padding = (tuple(pair) if type(pair) is list else pair for pair in (stride, padding))
    return run("conv2d", [x, w], place, stride=stride, padding=padding)
