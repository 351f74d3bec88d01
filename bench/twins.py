"""One transformer, written in Flax and in PyTorch."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F


class Layer(nn.Module):
    heads: int
    causal: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: Any, _: None = None) -> tuple[Any, None]:
        width, types = x.shape[-1], {"dtype": self.dtype, "param_dtype": self.dtype}
        mask = nn.make_causal_mask(x[..., 0]) if self.causal else None
        attention = nn.MultiHeadDotProductAttention(self.heads, name="attention", **types)
        x = x + attention(nn.LayerNorm(name="norm1", **types)(x), mask=mask)
        up = nn.Dense(4 * width, name="up", **types)(nn.LayerNorm(name="norm2", **types)(x))
        return x + nn.Dense(width, name="down", **types)(nn.gelu(up)), None


class Transformer(nn.Module):
    layers: int = 2
    heads: int = 4
    causal: bool = False
    dtype: Any = jnp.float32
    scanned: bool = False

    @nn.compact
    def __call__(self, x: Any) -> Any:
        options = self.heads, self.causal, self.dtype
        if self.scanned:
            stack = nn.scan(
                Layer, variable_axes={"params": 0}, split_rngs={"params": True}, length=self.layers
            )
            return stack(*options)(x, None)[0]
        for at in range(self.layers):
            x = Layer(*options, name=f"layer{at}")(x)[0]
        return x


def params_of(model: nn.Module, x: Any) -> Any:
    """Drawn by NumPy, which is quicker than Flax's initialisers and leaves no bias at zero."""
    draw = np.random.default_rng(0)

    def drawn(like: Any) -> Any:
        scale = max(like.shape) ** -0.5 if like.ndim > 1 else 0.5
        return jnp.asarray(draw.normal(size=like.shape) * scale, like.dtype)

    return jax.tree.map(drawn, jax.eval_shape(model.init, jax.random.key(0), x))


def tensor_of(array: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(array, np.float32)).to(getattr(torch, array.dtype.name))


class TorchLayer(torch.nn.Module):
    """With the parameters of a Flax Layer."""

    def __init__(self, params: dict[str, Any], heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.parts = torch.nn.ModuleDict()
        for name, own in (params | params["attention"]).items():
            if name == "attention":
                continue
            bias = tensor_of(own["bias"]).flatten()
            part: Any = torch.nn.LayerNorm(len(bias), eps=1e-6)
            weight = tensor_of(own["scale" if "scale" in own else "kernel"])
            if "kernel" in own:
                weight = weight.reshape(-1, len(bias)).T.contiguous()
                part = torch.nn.Linear(weight.shape[1], len(bias), device="meta")
            part.weight, part.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
            self.parts[name] = part

    def forward(self, x: torch.Tensor) -> Any:
        parts = self.parts
        y = parts["norm1"](x)
        q, k, v = (
            parts[name](y).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        y = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + parts["out"](y.transpose(1, 2).flatten(2))
        return x + parts["down"](F.gelu(parts["up"](parts["norm2"](x)), approximate="tanh"))


def torch_twin(model: Transformer, params: Any) -> torch.nn.Module:
    layers = [params["params"][f"layer{at}"] for at in range(model.layers)]
    return torch.nn.Sequential(*[TorchLayer(own, model.heads, model.causal) for own in layers])
