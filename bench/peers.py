"""The same operations in PyTorch, oneDNN, NumPy, Inductor and FlexAttention."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Peers = dict[str, Callable[[], Any]]
IndexMask = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For exactly the shapes of its first call, which is Inductor's best case."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def onednn_matmul(a: Tensor, b: Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


def matmul(a: Tensor, b: Tensor) -> Peers:
    # Inductor hands a lone product to MKL, as eager does.
    return {
        "MKL": partial(torch.matmul, a, b),
        "oneDNN": partial(onednn_matmul, a, b),
        "OpenBLAS": partial(np.matmul, a.numpy(), b.numpy()),
    }


def flex(q: Tensor, k: Tensor, v: Tensor, mask: IndexMask | None, **options: Any) -> Peers:
    blocks = mask and create_block_mask(mask, None, None, q.shape[2], k.shape[2], device="cpu")
    grouped = q.shape[1] != k.shape[1]
    call = partial(compiled(flex_attention), block_mask=blocks, enable_gqa=grouped, **options)
    return {"Flex": partial(call, q, k, v)}


def sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    grouped = q.shape[1] != k.shape[1]
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Peers:
    mask: IndexMask | None = (lambda b, h, i, j: j <= i) if causal else None
    return {"eager": partial(sdpa, q, k, v, causal), **flex(q, k, v, mask)}


def by_rows(function: Callable[..., Tensor], *tensors: Tensor) -> Peers:
    peers: Peers = {
        "eager": partial(function, *tensors),
        "Inductor": partial(compiled(function), *tensors),
    }
    if len(tensors) == 1:
        # PyTorch reaches oneDNN's softmax, but not its norms. The conversion is not timed.
        peers["oneDNN"] = partial(function, tensors[0].to_mkldnn())
    return peers


def softmax_into(x: Tensor, out: Tensor) -> Peers:
    # PyTorch gives oneDNN's softmax no `out`.
    def softmax(x: Tensor, out: Tensor) -> Tensor:
        return torch.softmax(x, -1, out=out)

    return {"eager": partial(softmax, x, out), "Inductor": partial(compiled(softmax), x, out)}
