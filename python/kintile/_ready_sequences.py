"""The ready calls on sequences, which have their heads after their length."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kintile._ready import A, chosen

if TYPE_CHECKING:
    from kintile._core import _Array, _Machine, _Schedule


def paged_attention(
    q: A,
    k_cache: A,
    v_cache: A,
    cache_seqlens: "_Array | int",
    block_table: "_Array",
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """q is [batch, length, heads, dim], and each cache [pages, slots, key heads, dim].

    Sequence b has cache_seqlens[b] keys, in the pages that block_table[b] lists. Its last query has
    the place of its last key. Entries and slots that no query sees may hold anything.
    """
    arrays = q, k_cache, v_cache, cache_seqlens, block_table
    options = softmax_scale, causal, window_size, softcap
    call: Callable[..., A] = chosen(
        "paged_attention", machine, out, *arrays, softmax_scale, softcap
    )
    return call(*arrays, *options, machine, schedule, out)


def varlen_attention(
    q: A,
    k: A,
    v: A,
    cu_seqlens_q: "_Array",
    cu_seqlens_k: "_Array",
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    *,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """On [tokens, heads, dim]. Sequence b has the tokens cu_seqlens[b]:cu_seqlens[b + 1].

    Its last query has the place of its last key. The longest lengths are not used.
    """
    arrays = q, k, v, cu_seqlens_q, cu_seqlens_k
    options = softmax_scale, causal, window_size, softcap
    call: Callable[..., A] = chosen(
        "varlen_attention", machine, out, *arrays, softmax_scale, softcap
    )
    return call(*arrays, *options, machine, schedule, out)


def linear_attention(
    q: A,
    k: A,
    v: A,
    g: A | None = None,
    scale: float | None = None,
    initial_state: A | None = None,
    output_final_state: bool = False,
    *,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | tuple[A, A] | None = None,
) -> tuple[A, A | None]:
    """On [batch, length, heads, dim]. Returns the output, and the final state or None.

    Each step makes state = exp(g) * state + outer(k, v), and gives scale * q @ state. With four
    axes, g has a value for each channel of k; otherwise it broadcasts to [batch, length, heads].
    """
    call: Callable[..., Any] = chosen(
        "linear_attention", machine, out, q, k, v, g, scale, initial_state
    )
    result = call(q, k, v, g, scale, initial_state, output_final_state, machine, schedule, out)
    return result if output_final_state else (result, None)


def rope(
    x: A,
    cos: A,
    sin: A,
    positions: "_Array | None" = None,
    *,
    interleaved: bool = False,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    out: A | None = None,
) -> A:
    """Rotates pairs of channels of x [..., length, heads, dim], by tables of [positions, pairs].

    Channel c is paired with c + pairs, or if `interleaved` with its neighbour. Those past 2 * pairs
    stay as they are. `positions` broadcasts to [..., length], and by default counts from 0.
    """
    call: Callable[..., A] = chosen("rope", machine, out, x, cos, sin, positions)
    return call(x, cos, sin, positions, interleaved, machine, schedule, out)
