"""The ready calls in terms that autograd and Dynamo can follow: views around one kernel."""

from operator import index
from typing import Any

import torch

from kintile import _core, kernels
from kintile._kernel import Kernel
from kintile._recipes import recipe_of
from kintile._torch.calls import call, is_autocast, narrowed, number, tensor, widened, written
from kintile._torch.views import Views


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def key_of(name: str, machine: Any, schedule: Any, **options: Any) -> str:
    # A machine may be a file that changes, or an object that is made anew for each call.
    machine = None if machine is None else _core.to_machine(machine)
    chosen = name, machine and _core.machine_key(machine), schedule, *options.items()
    if chosen not in KEYS:
        kernel = Kernel(getattr(kernels, name)(**options), machine, schedule)
        recipe_of(kernel._key)
        if machine is not None and schedule is not None:
            return kernel._key
        KEYS[chosen] = kernel._key
    return KEYS[chosen]


KEYS: dict[tuple[Any, ...], str] = {}


def as_int64(value: Any) -> Any:
    x = tensor(value)
    return x.long() if x.dtype == torch.int32 else x


def as_int32(value: Any) -> Any:
    """An int64 that does not fit stays out of range."""
    x = tensor(value)
    return x.clamp(-(2**31), 2**31 - 1).int() if x.dtype == torch.int64 else x


def as_f32(value: Any) -> Any:
    x = tensor(value)
    return x.float() if x.dtype in (torch.bfloat16, torch.float16) else x


def is_readable(*tensors: Any) -> bool:
    """False if reading their values would break a trace, or wait for a GPU."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return _core.obstacle_of(tensors) in (None, "autocast", "gradient")


def stretched(name: str, argument: str, x: Any, shape: Any) -> Any:
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.dim() > len(shape) or any([own != size and own != 1 for own, size in pairs]):
        raise ValueError(
            f"{name}: {argument} has shape {list(x.shape)}, "
            f"which does not broadcast to {list(shape)}"
        )
    return x.expand(shape)


def matmul(a: Any, b: Any, machine: Any, schedule: Any, out: Any) -> Any:
    a, b = narrowed(tensor(a), out), narrowed(tensor(b), out)
    # One tall product, whose gradient for b is summed as it is made.
    is_tall = a.dim() > 2 and b.dim() <= 2
    views = Views("matmul", a.flatten(0, -2) if is_tall else a, b)
    product = views.result(call(key_of("matmul", machine, schedule), views.inputs, {}))
    return written(product.reshape(*a.shape[:-1], *product.shape[1:]) if is_tall else product, out)


def is_last_axis(name: str, x: Any, axis: int) -> bool:
    rank = max(x.dim(), 1)
    if not -rank <= axis < rank:
        raise ValueError(f"{name}: axis {axis} is out of range for shape {list(x.shape)}")
    return axis in (-1, rank - 1)


def along_axis(name: str, x: Any, axis: int, machine: Any, schedule: Any, out: Any) -> Any:
    is_last = is_last_axis(name, x, axis)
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
    logits = tensor(logits)
    logits = logits.float() if is_autocast(logits, out) else logits
    views = Views("cross_entropy", logits, as_int64(labels))
    losses = call(key_of("cross_entropy", machine, schedule), views.inputs, {})
    return written(views.result(losses), out)


def conv2d(x: Any, w: Any, stride: Any, padding: Any, machine: Any, schedule: Any, out: Any) -> Any:
    views = Views("conv2d", narrowed(tensor(x), out), narrowed(tensor(w), out))
    stride, padding = [
        tuple(pair) if isinstance(pair, list) else pair for pair in (stride, padding)
    ]
    key = key_of("conv2d", machine, schedule, stride=stride, padding=padding)
    return written(views.result(call(key, views.inputs, {})), out)


def quantized_matmul(
    x: Any, w: Any, scales: Any, zeros: Any, machine: Any, schedule: Any, out: Any
) -> Any:
    x, w, scales = narrowed(tensor(x), out), tensor(w), narrowed(tensor(scales), out)
    if w.dtype not in (torch.int8, torch.int32):
        raise TypeError(
            f"quantized_matmul: w is {w.dtype}, but must be int8, "
            "or int32 with eight 4-bit weights in each"
        )
    if zeros is not None:
        zeros = narrowed(tensor(zeros), out)
        zeros = zeros if zeros.is_floating_point() else zeros.to(scales.dtype)
    bits = 8 if w.dtype == torch.int8 else 4
    key = key_of("quantized_matmul", machine, schedule, bits=bits, zeros=zeros is not None)
    views = Views("quantized_matmul", x, w, scales, zeros)
    return written(views.result(call(key, views.inputs, {})), out)


def moe(
    x: Any,
    w1: Any,
    w2: Any,
    logits: Any,
    top_k: int,
    renormalize: bool,
    machine: Any,
    schedule: Any,
    out: Any,
) -> Any:
    views = Views("moe", *[narrowed(tensor(value), out) for value in (x, w1, w2)], as_f32(logits))
    key = key_of("moe", machine, schedule, top_k=index(top_k), renormalize=renormalize)
    return written(views.result(call(key, views.inputs, {})), out)


def topk(x: Any, k: int, dim: int, largest: bool, machine: Any, schedule: Any, out: Any) -> Any:
    x, k = tensor(x), index(k)
    is_last = is_last_axis("topk", x, dim)
    size = x.shape[dim] if x.dim() else 1
    if not (0 if x.dim() else 1) <= k <= size:
        raise ValueError(
            f"topk: k is {k}, but axis {dim} of shape {list(x.shape)} has {size} elements"
        )
    is_integer = not x.is_floating_point() and x.dtype != torch.bool
    dtype = str(x.dtype).removeprefix("torch.") if is_integer else None
    key = key_of("topk", machine, schedule, k=k, largest=largest, dtype=dtype)
    views = Views("topk", x if is_last else x.movedim(dim, -1))
    results = [views.result(result) for result in call(key, views.inputs, {})]
    return written(tuple([y if is_last else y.movedim(-1, dim).contiguous() for y in results]), out)


def linear_cross_entropy(
    x: Any, weight: Any, labels: Any, ignore_index: int, machine: Any, schedule: Any, out: Any
) -> Any:
    x, weight = [y.float() if is_autocast(y, out) else y for y in (tensor(x), tensor(weight))]
    views = Views("linear_cross_entropy", x, weight, as_int64(labels))
    key = key_of("linear_cross_entropy", machine, schedule, ignore_index=index(ignore_index))
    return written(views.result(call(key, views.inputs, {})), out)


def on_sequences(
    name: str,
    floats: list[Any],
    integers: list[Any],
    scale: float | None,
    causal: bool,
    window_size: Any,
    softcap: float,
    machine: Any,
    schedule: Any,
    out: Any,
) -> Any:
    sides = window_size if isinstance(window_size, tuple | list) else [window_size]
    key = key_of(
        name,
        machine,
        schedule,
        softmax_scale=None if scale is None else 1.0,
        causal=causal,
        window_size=tuple([index(side) for side in sides]),
        softcap=number("softcap", softcap),
    )
    inputs = [narrowed(x, out) for x in floats] + [as_int32(x) for x in integers]
    return written(call(key, inputs, {} if scale is None else {"softmax_scale": scale}), out)


def paged_attention(q: Any, k: Any, v: Any, lengths: Any, table: Any, *rest: Any) -> Any:
    q, k, v, table = [tensor(x) for x in (q, k, v, table)]
    if isinstance(lengths, int | torch.SymInt):
        lengths = q.new_full(q.shape[:1], lengths, dtype=torch.int64)
    lengths = tensor(lengths)
    if table.dim() == 2 and k.dim() == 4 and is_readable(lengths, table, k):
        _core.check_cache_seqlens(lengths, table.shape[1], k.shape[1])
    return on_sequences("paged_attention", [q, k, v], [lengths, table], *rest)


def varlen_attention(q: Any, k: Any, v: Any, query_ends: Any, key_ends: Any, *rest: Any) -> Any:
    q, k, v, query_ends, key_ends = [tensor(x) for x in (q, k, v, query_ends, key_ends)]
    for name, ends, x in ("cu_seqlens_q", query_ends, q), ("cu_seqlens_k", key_ends, k):
        if x.dim() == 3 and is_readable(ends, x):
            _core.check_cu_seqlens(name, ends, x.shape[0])
    return on_sequences("varlen_attention", [q, k, v], [query_ends, key_ends], *rest)


def linear_attention(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    scale: float | None,
    initial_state: Any,
    output_final_state: bool,
    machine: Any,
    schedule: Any,
    out: Any,
) -> Any:
    inputs, decay = [narrowed(tensor(x), out) for x in (q, k, v)], None
    if g is not None:
        g, shape = as_f32(g), inputs[0].shape
        decay = "channel" if g.dim() >= 4 else "scalar"
        if len(shape) == 4:
            g = stretched("linear_attention", "g", g, shape[: max(g.dim(), 3)])
        inputs.append(g)
    if initial_state is not None:
        inputs.append(as_f32(initial_state))
    key = key_of(
        "linear_attention",
        machine,
        schedule,
        decay=decay,
        scale=None if scale is None else 1.0,
        initial_state=initial_state is not None,
        output_final_state=output_final_state,
    )
    return written(call(key, inputs, {} if scale is None else {"scale": scale}), out)


def rope(
    x: Any,
    cos: Any,
    sin: Any,
    positions: Any,
    interleaved: bool,
    machine: Any,
    schedule: Any,
    out: Any,
) -> Any:
    x, cos, sin = tensor(x), tensor(cos), tensor(sin)
    if positions is not None:
        positions = as_int64(positions)
        if x.dim() >= 3:
            positions = stretched("rope", "positions", positions, x.shape[:-2])
    key = key_of(
        "rope",
        machine,
        schedule,
        interleaved=interleaved,
        positions=positions is not None,
        f32_tables=cos.dtype == torch.float32 and x.dtype != torch.float32,
    )
    views = Views("rope", x, cos, sin, positions)
    return written(views.result(call(key, views.inputs, {})).to(x.dtype), out)
