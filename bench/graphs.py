"""Whole models as graphs: on an emulated mesh, and on the host against jax.jit.

Usage: graphs.py [decoding] [prefill] [large] [twins] [host]
"""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import kintile as kt
import torch
import transformers

MESH = kt.Machine("dojo", mesh=(5, 5))


def llama(layers: int, width: int, hidden: int, heads: int, key_heads: int, words: int) -> Any:
    settings: dict[str, Any] = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": words,
    }
    with torch.device("meta"):
        model: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))
    return model.bfloat16().eval()


def on_meta(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def show(name: str, report: Any) -> None:
    in_dram = [tensor for tensor, place in report.homes.items() if place == "DRAM"]
    print(
        f"{name}: {report.cycles:,} emulated cycles, {report.cycles / report.bound_cycles:.2f}x "
        f"the bound; {report.dram_bytes / 2**20:.2f} MB of DRAM traffic; in DRAM: {in_dram[:8]}",
        flush=True,
    )


def decoding() -> None:
    """One token, after 128 that are in the cache. The weights take 23 MB."""
    model = llama(layers=4, width=512, hidden=1376, heads=8, key_heads=2, words=1024)

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, token: torch.Tensor, past: list[Any]) -> Any:
            cache = transformers.DynamicCache(past)
            return self.model(token, past_key_values=cache).logits

    past = [(on_meta(1, 2, 128, 64), on_meta(1, 2, 128, 64)) for _ in range(4)]
    arguments = on_meta(1, 1, dtype=torch.int64), past
    summed = kt.emulate_model(Step(), MESH, *arguments)
    graph = kt.capture(Step(), *arguments)
    for name, report in (
        ("default", kt.emulate(graph, MESH)),
        ("tuned", kt.autotune(graph, MESH, cache=False)),
    ):
        show(f"decoding, {name}", report)
        print(f"  {summed.cycles / report.cycles:.1f}x the speed of the sum of kernels")


def prefill() -> None:
    """One layer on 1024 tokens. Its activations fit, but not all its weights beside them."""
    with torch.device("meta"):
        layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, norm_first=True)
    graph = kt.capture(layer.bfloat16().eval(), on_meta(1, 1024, 1024))
    show("prefill, default", kt.emulate(graph, MESH))
    show("prefill, tuned", kt.autotune(graph, MESH, cache=False))


def large() -> None:
    """Llama-3 8B on 2048 tokens."""
    model = llama(layers=32, width=4096, hidden=14336, heads=32, key_heads=8, words=128256)
    start = time.perf_counter()
    graph = kt.capture(model, on_meta(1, 2048, dtype=torch.int64), use_cache=False)
    captured = time.perf_counter()
    show("Llama-3 8B", kt.emulate(graph, MESH))
    print(
        f"  captured in {captured - start:.0f} s, and planned and emulated in "
        f"{time.perf_counter() - captured:.0f} s; the process took "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"
    )


def twins() -> None:
    import jax.numpy as jnp
    from twins import Transformer, params_of, tensor_of, torch_twin

    for shape, heads, causal, dtype in [
        ((2, 64, 128), 4, False, jnp.float32),
        ((1, 256, 256), 4, False, jnp.bfloat16),
        ((4, 128, 512), 8, False, jnp.bfloat16),
        ((1, 512, 512), 8, True, jnp.bfloat16),
        ((1, 1024, 256), 4, True, jnp.bfloat16),
    ]:
        x, model = jnp.ones(shape, dtype), Transformer(2, heads, causal, dtype)
        params = params_of(model, x)
        flax = kt.emulate(kt.capture(model.apply, params, x), MESH).cycles
        pytorch = kt.emulate(kt.capture(torch_twin(model, params), tensor_of(x)), MESH).cycles
        print(
            f"{shape} {x.dtype} {causal=}: Flax {flax:,}, PyTorch {pytorch:,}: {flax / pytorch:.3f}"
        )


def host() -> None:
    import jax
    import numpy as np
    from twins import Transformer, params_of

    def seconds(function: Callable[..., Any], *arguments: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - start

    for shape, heads in ((4, 128, 256), 4), ((2, 512, 512), 8), ((1, 1024, 768), 12):
        x = jax.numpy.asarray(np.random.default_rng(0).normal(size=shape), np.float32)
        model = Transformer(2, heads)
        params = params_of(model, x)
        gradient = jax.grad(lambda params, x, model=model: (model.apply(params, x) ** 2).mean())
        for name, function in ("forward", model.apply), ("gradient", gradient):
            sides = kt.compile(kt.capture(function, params, x)), jax.jit(function)
            ours, theirs = (
                np.concatenate([*map(np.ravel, jax.tree.leaves(side(params, x)))]) for side in sides
            )
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
            turns = [[seconds(side, params, x) for side in sides] for _ in range(9)]
            ratio = statistics.median(peer / own for own, peer in turns)
            print(
                f"{shape} {name}: {ratio:.2f}x jax.jit, in {1e3 * min(turns)[0]:.0f} ms", flush=True
            )


if __name__ == "__main__":
    ROWS = {row.__name__: row for row in (decoding, prefill, large, twins, host)}
    for row in sys.argv[1:] or ROWS:
        ROWS[row]()
