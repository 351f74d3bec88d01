"""The ready calls. Each takes the native way, unless it is for PyTorch, for a GPU or on shards."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from kintile import _core, _ready_on_shards
from kintile._kernel import needs_of
from kintile._runner import is_gpu

if TYPE_CHECKING:
    from kintile._core import _Array, _Machine, _Schedule

A = TypeVar("A", bound="_Array")


def _chosen(name: str, machine: "_Machine", out: object, *arguments: object) -> Any:
    needs = needs_of(arguments, out)
    if needs is None and machine is not None and is_gpu(_core.to_machine(machine)):
        needs = "gpu"
        if not hasattr(arguments[0], "is_cuda"):
            kind = type(arguments[0]).__name__
            raise TypeError(f"{name}: on a GPU each input must be a PyTorch tensor, not {kind}")
    if needs is None:
        return getattr(_core, name)
    if needs == "shards":
        return getattr(_ready_on_shards, name)
    from kintile._torch import ready

    return getattr(ready, name)


def matmul(
    a: A, b: A, *, machine: "_Machine" = None, schedule: "_Schedule" = None, out: A | None = None
) -> A:
    """a @ b, with NumPy's batching and broadcasting."""
    call: Callable[..., A] = _chosen("matmul", machine, out, a, b)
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
    call: Callable[..., A] = _chosen("softmax", machine, out, x)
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
    call: Callable[..., A] = _chosen("log_softmax", machine, out, x)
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
    call: Callable[..., A] = _chosen("attention", machine, out, q, k, v, mask, scale, softcap)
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
    call: Callable[..., A] = _chosen("layer_norm", machine, out, x, weight, bias, eps)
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
    call: Callable[..., A] = _chosen("rms_norm", machine, out, x, weight, eps)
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
    call: Callable[..., A] = _chosen("mlp", machine, out, x, w1, w2)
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
    call: Callable[..., A] = _chosen("cross_entropy", machine, out, logits, labels)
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
    call: Callable[..., A] = _chosen("conv2d", machine, out, x, w)
    return call(x, w, stride, padding, machine, schedule, out)
