"""The algorithms behind the ready calls, to schedule, tune and inspect."""

from typing import Literal

from kintile import _core
from kintile._core import Algorithm

__all__ = [
    "attention",
    "conv2d",
    "cross_entropy",
    "layer_norm",
    "linear_attention",
    "linear_cross_entropy",
    "log_softmax",
    "matmul",
    "mlp",
    "moe",
    "paged_attention",
    "quantized_matmul",
    "rms_norm",
    "rope",
    "softmax",
    "topk",
    "varlen_attention",
]


def _make(name: str, **options: object) -> Algorithm:
    """The catalog reads its options as text, as it does for `autotune --set`."""
    text = {
        key: ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        for key, value in options.items()
        if value is not None
    }
    return _core.make_kernel(name, text)


def matmul() -> Algorithm:
    """a[b, i, k], b[b, k, j] -> c[b, i, j]"""
    return _make("matmul")


def softmax() -> Algorithm:
    """x[i, j] -> y[i, j]"""
    return _make("softmax")


def log_softmax() -> Algorithm:
    """x[i, j] -> y[i, j]"""
    return _make("log_softmax")


def attention(
    *,
    mask: bool | Literal["bool", "additive"] | None = None,
    causal: bool | Literal["bottom_right"] = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    grouped: bool = True,
    dropout: float = 0,
) -> Algorithm:
    """q[b, h, i, d], k[b, g, j, d], v[b, g, j, e], and mask[b, h, i, j] if any -> o[b, h, i, e]

    Unless `grouped`, g is h. With `dropout`, the last input is an int64 seed.
    """
    return _make(
        "attention",
        mask=mask,
        causal=causal,
        scale=scale,
        window=window,
        softcap=softcap,
        grouped=grouped,
        dropout=dropout,
    )


def layer_norm(*, weight: bool = False, bias: bool = False, eps: float | None = None) -> Algorithm:
    """x[i, j], then weight[j] and bias[j] if it has them -> y[i, j]"""
    return _make("layer_norm", weight=weight, bias=bias, eps=eps)


def rms_norm(*, weight: bool = False, eps: float | None = None) -> Algorithm:
    """x[i, j], and weight[j] if it has one -> y[i, j]"""
    return _make("rms_norm", weight=weight, eps=eps)


def mlp() -> Algorithm:
    """x[token, model], w1[model, hidden], w2[hidden, out] -> y[token, out]"""
    return _make("mlp")


def cross_entropy() -> Algorithm:
    """logits[i, j], labels[i] -> loss[i]"""
    return _make("cross_entropy")


def conv2d(*, stride: int | tuple[int, int] = 1, padding: int | tuple[int, int] = 0) -> Algorithm:
    """image[n, c, h, w], filter[o, c, r, s] -> result[n, o, y, x]"""
    return _make("conv2d", stride=stride, padding=padding)


def paged_attention(
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0,
) -> Algorithm:
    """q[b, i, h, d], k_cache[n, s, g, d], v_cache[n, s, g, e], cache_seqlens[b],
    block_table[b, p] -> o[b, i, h, e]
    """
    return _make(
        "paged_attention",
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
    )


def varlen_attention(
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0,
) -> Algorithm:
    """q[i, h, d], k[j, g, d], v[j, g, e], cu_seqlens_q[c], cu_seqlens_k[c] -> o[i, h, e]"""
    return _make(
        "varlen_attention",
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
    )


def linear_attention(
    *,
    decay: Literal["scalar", "channel"] | None = "scalar",
    scale: float | None = None,
    initial_state: bool = False,
    output_final_state: bool = False,
) -> Algorithm:
    """q[b, t, h, d], k[b, t, h, d], v[b, t, h, e], then if it has them g[b, t, h] or g[b, t, h, d],
    and initial_state[b, h, d, e] -> o[b, t, h, e], and final_state[b, h, d, e] if it is asked for

    g is the logarithm of the decay. It and the states are f32.
    """
    return _make(
        "linear_attention",
        decay=decay or False,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
    )


def rope(
    *, interleaved: bool = False, positions: bool = False, f32_tables: bool = False
) -> Algorithm:
    """x[b, t, h, d], cos[n, r], sin[n, r], and positions[b, t] if it has them -> y[b, t, h, d]

    Without `f32_tables`, cos and sin have the type of x.
    """
    return _make("rope", interleaved=interleaved, positions=positions, f32_tables=f32_tables)


def quantized_matmul(*, bits: int = 4, zeros: bool = False) -> Algorithm:
    """x[i, k], w, scales[g, j], and zeros[g, j] if it has them -> y[i, j]

    With 8 bits, w[k, j] is int8. With 4, w[word, j] is int32, and a word holds eight values of k.
    """
    return _make("quantized_matmul", bits=bits, zeros=zeros)


def moe(*, top_k: int = 2, renormalize: bool = True) -> Algorithm:
    """x[t, d], w1[e, u, d], w2[e, d, f], f32 router_logits[t, e] -> y[t, d], where u is twice f"""
    return _make("moe", top_k=top_k, renormalize=renormalize)


def topk(*, k: int = 50, largest: bool = True, dtype: str | None = None) -> Algorithm:
    """x[i, j] -> values[i, k], indices[i, k]. Without a `dtype`, x is any float."""
    return _make("topk", k=k, largest=largest, dtype=dtype)


def linear_cross_entropy(*, ignore_index: int = -100) -> Algorithm:
    """x[i, d], weight[j, d], labels[i] -> loss[i]"""
    return _make("linear_cross_entropy", ignore_index=ignore_index)
