"""The ready calls in terms that autograd and Dynamo can follow: views around one kernel."""

import math
from typing import Any

import torch
from torch import Tensor

from kintile import kernels
from kintile._kernel import Kernel
from kintile._torch import autograd
from kintile._torch.calls import call, number, tensor, written


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def key_of(name: str, machine: Any, schedule: Any, **options: Any) -> str:
    chosen = name, machine, schedule, *options.items()
    if chosen not in KEYS:
        kernel = Kernel(getattr(kernels, name)(**options), machine, schedule)
        autograd.recipe_of(kernel._key)
        if machine is not None:
            # A machine may be a file that changes, or an object that is made anew for each call.
            return kernel._key
        KEYS[chosen] = kernel._key
    return KEYS[chosen]


KEYS: dict[tuple[Any, ...], str] = {}


def is_autocast(x: Tensor, out: Any) -> bool:
    """As with PyTorch's operators, autocast leaves alone float64, and any call with `out`."""
    return (
        torch.is_autocast_enabled("cpu")
        and out is None
        and x.device.type == "cpu"
        and x.dtype in (torch.float32, torch.bfloat16, torch.float16)
    )


def narrowed(value: Any, out: Any) -> Tensor:
    """An operand of a product, in the type that autocast gives it."""
    x = tensor(value)
    return x.to(torch.get_autocast_dtype("cpu")) if is_autocast(x, out) else x


def batch_of(name: str, operands: list[Tensor], rank: int) -> Any:
    """What the axes before the last `rank` broadcast to."""
    try:
        return torch.broadcast_shapes(*[x.shape[:-rank] for x in operands])
    except RuntimeError as error:
        shapes = " and ".join([str(list(x.shape)) for x in operands])
        raise ValueError(f"{name}: the leading axes of {shapes} do not broadcast") from error


def batched(value: Tensor, batch: Any, rank: int) -> Tensor:
    """With its leading axes broadcast to `batch`, and merged."""
    core = value.shape[value.dim() - rank :]
    return value.expand(*batch, *core).reshape(math.prod(batch), *core)


def rows_of(name: str, x: Tensor) -> Tensor:
    if x.dim() == 0:
        raise ValueError(f"{name}: x needs at least one axis")
    return batched(x, x.shape[:-1], 1)


def matmul(a: Any, b: Any, machine: Any, schedule: Any, out: Any) -> Any:
    a, b = narrowed(a, out), narrowed(b, out)
    if a.dim() == 0 or b.dim() == 0:
        raise ValueError("matmul: a and b need at least one axis")
    left, right = a[None] if a.dim() == 1 else a, b[:, None] if b.dim() == 1 else b
    batch = batch_of("matmul", [left, right], 2)
    if right.dim() == 2:
        # One tall product, whose gradient for b is summed as it is made.
        operands = rows_of("matmul", left)[None], right[None]
    else:
        operands = batched(left, batch, 2), batched(right, batch, 2)
    product = call(key_of("matmul", machine, schedule), operands, {})
    shape = [*batch, *(a.shape[-2:-1]), *(b.shape[-1:] if b.dim() > 1 else [])]
    return written(product.reshape(shape), out)


def along_axis(name: str, x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    rank = max(x.dim(), 1)
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: axis {axis} is out of range for shape {list(x.shape)}")
    moved = torch.atleast_1d(x).movedim(axis, -1)
    result = call(key_of(name, machine, schedule), [rows_of(name, moved)], {})
    result = result.reshape(moved.shape).movedim(-1, axis).reshape(x.shape)
    return written(result.contiguous(), out)


def softmax(x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    return along_axis("softmax", tensor(x), axis, machine, schedule, out)


def log_softmax(x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    return along_axis("log_softmax", tensor(x), axis, machine, schedule, out)


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    causal: Any,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    machine: Any = None,
    schedule: Any = None,
    out: Any = None,
    dropout: float = 0,
) -> Any:
    q, k, v = [narrowed(x, out) for x in (q, k, v)]
    rank = max(q.ndim, k.ndim, v.ndim)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ValueError("attention: q, k and v must be [batch, heads, length, dim]")
    q, k, v = [x[None] if x.ndim == 2 else x for x in (q, k, v)]
    batch = batch_of("attention", [q, k, v], 3)
    inputs = [batched(x, batch, 3) for x in (q, k, v)]
    kind = None
    if mask is not None:
        mask = narrowed(mask, out)
        kind = "bool" if mask.dtype == torch.bool else "additive"
        inputs.append(batched(mask.expand(*batch, *q.shape[-3:-1], k.shape[-2]), batch, 3))
    if dropout > 0:
        halves = (torch.rand(2, device=q.device) * 2**24).long()
        inputs.append(halves[0] * 2**24 + halves[1])
    key = key_of(
        "attention",
        machine,
        schedule,
        mask=kind,
        causal=causal,
        scale=None if scale is None else 1.0,
        window=window,
        softcap=None if softcap is None else number("softcap", softcap),
        grouped=True if q.shape[-3] != k.shape[-3] else False,  # noqa: SIM210 - it may be a symbol
        dropout=dropout,
    )
    result = call(key, inputs, {} if scale is None else {"scale": scale})
    return written(result.reshape([*batch, *result.shape[1:]][-rank:]), out)


def layer_norm(
    x: Any, weight: Any, bias: Any, eps: float, machine: Any, schedule: Any, out: Any
) -> Any:
    key = key_of("layer_norm", machine, schedule, weight=weight is not None, bias=bias is not None)
    x = tensor(x)
    inputs = [rows_of("layer_norm", x), *[v for v in (weight, bias) if v is not None]]
    return written(call(key, inputs, {"eps": eps}).reshape(x.shape).to(x.dtype), out)


def rms_norm(x: Any, weight: Any, eps: float | None, machine: Any, schedule: Any, out: Any) -> Any:
    key = key_of("rms_norm", machine, schedule, weight=weight is not None)
    x = tensor(x)
    inputs = [rows_of("rms_norm", x), *([] if weight is None else [weight])]
    result = call(key, inputs, {} if eps is None else {"eps": eps})
    return written(result.reshape(x.shape).to(x.dtype), out)


def mlp(x: Any, w1: Any, w2: Any, machine: Any, schedule: Any, out: Any) -> Any:
    x, w1, w2 = [narrowed(value, out) for value in (x, w1, w2)]
    result = call(key_of("mlp", machine, schedule), [rows_of("mlp", x), w1, w2], {})
    return written(result.reshape(*x.shape[:-1], result.shape[1]), out)


def cross_entropy(logits: Any, labels: Any, machine: Any, schedule: Any, out: Any) -> Any:
    logits, labels = tensor(logits), tensor(labels)
    if logits.dim() == 0 or logits.shape[:-1] != labels.shape:
        raise ValueError(
            f"cross_entropy: logits {list(logits.shape)} need one label a row, "
            f"but labels have shape {list(labels.shape)}"
        )
    logits = logits.float() if is_autocast(logits, out) else logits
    wide = labels.long() if labels.dtype == torch.int32 else labels
    inputs = rows_of("cross_entropy", logits), wide.reshape(-1)
    losses = call(key_of("cross_entropy", machine, schedule), inputs, {})
    return written(losses.reshape(labels.shape), out)


def conv2d(x: Any, w: Any, stride: Any, padding: Any, machine: Any, schedule: Any, out: Any) -> Any:
    x, w = narrowed(x, out), narrowed(w, out)
    stride, padding = [
        tuple(pair) if isinstance(pair, list) else pair for pair in (stride, padding)
    ]
    key = key_of("conv2d", machine, schedule, stride=stride, padding=padding)
    result = call(key, [x[None] if x.ndim == 3 else x, w], {})
    return written(result[0] if x.ndim == 3 else result, out)
