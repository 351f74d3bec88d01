"""The ready calls. Each takes the native way, unless it is for a framework, a GPU or shards."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from kintile import _core, _ready_on_shards
from kintile._kernel import needs_of
from kintile._runner import is_gpu

if TYPE_CHECKING:
    from kintile._core import _Array, _Machine, _Schedule

A = TypeVar("A", bound="_Array")


def chosen(name: str, machine: "_Machine", out: object, *arguments: object) -> Any:
    needs = needs_of(arguments, out)
    if needs is None and machine is not None and is_gpu(_core.to_machine(machine)):
        needs = "gpu"
        if not hasattr(arguments[0], "is_cuda"):
            kind = type(arguments[0]).__name__
            raise TypeError(f"{name}: on a GPU each input must be a PyTorch tensor, not {kind}")
    if needs is None:
        return getattr(_core, name)
    if needs == "shards":
        if not hasattr(_ready_on_shards, name):
            raise TypeError(f"{name} takes no shards; compile kt.kernels.{name}(), and call that")
        return getattr(_ready_on_shards, name)
    if needs == "jax":
        from kintile._jax import ready as for_jax

        if not hasattr(for_jax, name):
            raise TypeError(
                f"{name} takes no JAX arrays; compile kt.kernels.{name}(), and call that"
            )
        return getattr(for_jax, name)
    from kintile._torch import ready

    return getattr(ready, name)


def matmul(
    a: A, b: A, *, machine: "_Machine" = None, schedule: "_Schedule" = None, out: A | None = None
) -> A:
    """a @ b, with NumPy's batching and broadcasting."""
    call: Callable[..., A] = chosen("matmul", machine, out, a, b)
    return call(a, b, machine, schedule, out)


def softmax(
    x: A,
    axis: int = -1,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """Along one axis."""
    call: Callable[..., A] = chosen("softmax", machine, out, x)
    return call(x, axis, machine, schedule, out)


def log_softmax(
    x: A,
    axis: int = -1,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """Along one axis."""
    call: Callable[..., A] = chosen("log_softmax", machine, out, x)
    return call(x, axis, machine, schedule, out)


def attention(
    q: A,
    k: A,
    v: A,
    mask: "_Array | None" = None,
    causal: bool | Literal["bottom_right"] = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """On [batch, heads, length, dim]. The key heads may be any divisor of the query heads.

    The mask broadcasts, and is bool (true attends) or added. `causal` is True (top left) or
    "bottom_right". `window` counts the query's own key. `softcap` comes before the mask.
    """
    call: Callable[..., A] = chosen("attention", machine, out, q, k, v, mask, scale, softcap)
    return call(q, k, v, mask, causal, scale, window, softcap, machine, schedule, out)


def layer_norm(
    x: A,
    weight: A | None = None,
    bias: A | None = None,
    eps: float = 1e-5,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """Over the last axis."""
    call: Callable[..., A] = chosen("layer_norm", machine, out, x, weight, bias, eps)
    return call(x, weight, bias, eps, machine, schedule, out)


def rms_norm(
    x: A,
    weight: A | None = None,
    eps: float | None = None,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """Over the last axis."""
    call: Callable[..., A] = chosen("rms_norm", machine, out, x, weight, eps)
    return call(x, weight, eps, machine, schedule, out)


def mlp(
    x: A,
    w1: A,
    w2: A,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """gelu(x @ w1) @ w2, with the exact GELU."""
    call: Callable[..., A] = chosen("mlp", machine, out, x, w1, w2)
    return call(x, w1, w2, machine, schedule, out)


def cross_entropy(
    logits: A,
    labels: "_Array",
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """One loss for each row of the last axis. The label -100 is ignored."""
    call: Callable[..., A] = chosen("cross_entropy", machine, out, logits, labels)
    return call(logits, labels, machine, schedule, out)


def conv2d(
    x: A,
    w: A,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """On NCHW."""
    call: Callable[..., A] = chosen("conv2d", machine, out, x, w)
    return call(x, w, stride, padding, machine, schedule, out)


def quantized_matmul(
    x: A,
    w: "_Array",
    scales: A,
    zeros: "_Array | None" = None,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """x @ ((w - zeros) * scales), where scales and zeros are [groups, cols].

    w is int8 [inner, cols], or int32 [inner / 8, cols]. Bits 4n to 4n + 3 of a word are then the
    n-th of eight rows, from 0 to 15, and zeros is 8 unless it is given.
    """
    call: Callable[..., A] = chosen("quantized_matmul", machine, out, x, w, scales, zeros)
    return call(x, w, scales, zeros, machine, schedule, out)


def moe(
    x: A,
    w1: A,
    w2: A,
    router_logits: A,
    top_k: int = 2,
    renormalize: bool = True,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """Each token's `top_k` experts, weighted by the softmax of its logits.

    Expert e is w2[e] @ (silu(gate) * up), where gate and up are the halves of w1[e] @ x. With
    `renormalize`, the softmax is over the chosen experts alone.
    """
    call: Callable[..., A] = chosen("moe", machine, out, x, w1, w2, router_logits)
    return call(x, w1, w2, router_logits, top_k, renormalize, machine, schedule, out)


class TopK(NamedTuple, Generic[A]):
    values: A
    indices: A


def topk(
    input: A,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: tuple[A, A] | None = None,
) -> TopK[A]:
    """They are always sorted, with equals in the order of their indices. NaN is the largest."""
    call: Callable[..., tuple[A, A]] = chosen("topk", machine, out, input)
    return TopK(*call(input, k, dim, largest, machine, schedule, out))


def linear_cross_entropy(
    x: A,
    weight: A,
    labels: "_Array",
    *,
    ignore_index: int = -100,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """cross_entropy(x @ weight.T, labels). Neither it nor its gradient stores the logits."""
    call: Callable[..., A] = chosen("linear_cross_entropy", machine, out, x, weight, labels)
    return call(x, weight, labels, ignore_index, machine, schedule, out)
