"""The ready calls in terms that autograd and Dynamo can follow: views around one kernel."""

from typing import Any

import torch

from kintile import _core, kernels
from kintile._kernel import Kernel
from kintile._torch import autograd
from kintile._torch.calls import call, is_autocast, narrowed, number, tensor, widened, written
from kintile._torch.views import Views


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def key_of(name: str, machine: Any, schedule: Any, **options: Any) -> str:
    # A machine may be a file that changes, or an object that is made anew for each call.
    machine = None if machine is None else _core.to_machine(machine)
    chosen = name, machine and _core.machine_key(machine), schedule, *options.items()
    if chosen not in KEYS:
        kernel = Kernel(getattr(kernels, name)(**options), machine, schedule)
        autograd.recipe_of(kernel._key)
        if machine is not None and schedule is not None:
            return kernel._key
        KEYS[chosen] = kernel._key
    return KEYS[chosen]


KEYS: dict[tuple[Any, ...], str] = {}


def matmul(a: Any, b: Any, machine: Any, schedule: Any, out: Any) -> Any:
    a, b = narrowed(tensor(a), out), narrowed(tensor(b), out)
    # One tall product, whose gradient for b is summed as it is made.
    is_tall = a.dim() > 2 and b.dim() <= 2
    views = Views("matmul", a.flatten(0, -2) if is_tall else a, b)
    product = views.result(call(key_of("matmul", machine, schedule), views.inputs, {}))
    return written(product.reshape(*a.shape[:-1], *product.shape[1:]) if is_tall else product, out)


def along_axis(name: str, x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    rank = max(x.dim(), 1)
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: axis {axis} is out of range for shape {list(x.shape)}")
    is_last = axis in (-1, rank - 1)
    views = Views(name, x if is_last else x.movedim(axis, -1))
    result = views.result(call(key_of(name, machine, schedule), views.inputs, {}))
    return written(result if is_last else result.movedim(-1, axis).contiguous(), out)


def softmax(x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    return along_axis("softmax", widened(tensor(x), out), axis, machine, schedule, out)


def log_softmax(x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    return along_axis("log_softmax", widened(tensor(x), out), axis, machine, schedule, out)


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
    q, k, v = [narrowed(tensor(x), out) for x in (q, k, v)]
    kind = None
    if mask is not None:
        mask = narrowed(tensor(mask), out)
        kind = "bool" if mask.dtype == torch.bool else "additive"
    views = Views("attention", q, k, v, mask)
    inputs = list(views.inputs)
    heads, key_heads = inputs[0].shape[1], inputs[1].shape[1]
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
        grouped=True if heads != key_heads else False,  # noqa: SIM210 - it may be a symbol
        dropout=dropout,
    )
    result = call(key, inputs, {} if scale is None else {"scale": scale})
    return written(views.result(result), out)


def layer_norm(
    x: Any, weight: Any, bias: Any, eps: float, machine: Any, schedule: Any, out: Any
) -> Any:
    key = key_of("layer_norm", machine, schedule, weight=weight is not None, bias=bias is not None)
    x = widened(tensor(x), out)
    views = Views("layer_norm", x, weight, bias)
    return written(views.result(call(key, views.inputs, {"eps": eps})).to(x.dtype), out)


def rms_norm(x: Any, weight: Any, eps: float | None, machine: Any, schedule: Any, out: Any) -> Any:
    key = key_of("rms_norm", machine, schedule, weight=weight is not None)
    x = widened(tensor(x), out)
    views = Views("rms_norm", x, weight)
    result = call(key, views.inputs, {} if eps is None else {"eps": eps})
    return written(views.result(result).to(x.dtype), out)


def mlp(x: Any, w1: Any, w2: Any, machine: Any, schedule: Any, out: Any) -> Any:
    views = Views("mlp", *[narrowed(tensor(value), out) for value in (x, w1, w2)])
    return written(views.result(call(key_of("mlp", machine, schedule), views.inputs, {})), out)


def cross_entropy(logits: Any, labels: Any, machine: Any, schedule: Any, out: Any) -> Any:
    logits, labels = tensor(logits), tensor(labels)
    logits = logits.float() if is_autocast(logits, out) else logits
    wide = labels.long() if labels.dtype == torch.int32 else labels
    views = Views("cross_entropy", logits, wide)
    losses = call(key_of("cross_entropy", machine, schedule), views.inputs, {})
    return written(views.result(losses), out)


def conv2d(x: Any, w: Any, stride: Any, padding: Any, machine: Any, schedule: Any, out: Any) -> Any:
    views = Views("conv2d", narrowed(tensor(x), out), narrowed(tensor(w), out))
    stride, padding = [
        tuple(pair) if isinstance(pair, list) else pair for pair in (stride, padding)
    ]
    key = key_of("conv2d", machine, schedule, stride=stride, padding=padding)
    return written(views.result(call(key, views.inputs, {})), out)
