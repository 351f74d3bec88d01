"""The operator under vmap: one call of a kernel that has one more dim."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kintile._recipes import derived_key
from kintile._torch.autograd import LIBRARY, run, signature_of


def run_batch(key: str, size: int, inputs: Sequence[Tensor], *params: Any) -> list[Tensor]:
    """The first axis of each input has `size` elements, or one that they all share."""
    signature_of(key).check_ranks([x.shape[1:] for x in inputs])
    batches = [x.expand(size, *x.shape[1:]) for x in inputs]
    results: list[Tensor] = run(derived_key(key, "batched"), batches, *params)
    return results


def run_under_vmap(
    info: Any, axes: Sequence[Any], key: str, inputs: list[Tensor], *params: Any
) -> tuple[list[Tensor], list[int]]:
    leading = [
        x.unsqueeze(0) if axis is None else x.movedim(axis, 0)
        for x, axis in zip(inputs, axes[1], strict=True)
    ]
    results = run_batch(key, info.batch_size, leading, *params)
    return results, [0] * len(results)


def run_under_old_vmap(key: str, inputs: list[Tensor], *params: Any) -> list[Tensor]:
    """`is_grads_batched` and `jacobian(vectorize=True)` use an older vmap, which has no rules."""
    depth = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    for level in range(depth, 0, -1):
        # A tensor that has no batch at this level is given one of the size that is asked for.
        if size := max(torch._remove_batch_dim(x, level, 0, 0).shape[0] for x in inputs):
            leading = [torch._remove_batch_dim(x, level, size, 0) for x in inputs]
            results = run_batch(key, size, leading, *params)
            return [torch._add_batch_dim(result, 0, level) for result in results]
    raise RuntimeError("a kernel was given an empty batch, or one that has outlived its vmap")


torch.library.register_vmap(run, run_under_vmap, lib=LIBRARY)
LIBRARY.impl("run", torch.compiler.disable(run_under_old_vmap), "Batched")
