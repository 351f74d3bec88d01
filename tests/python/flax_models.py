"""Stock Flax layers, put together as a transformer, a CNN and an MLP-Mixer."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


class Layer(nn.Module):
    heads: int = 4
    causal: bool = False
    dtype: object = jnp.float32

    @nn.compact
    def __call__(self, x, _=None):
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
    dtype: object = jnp.float32
    scanned: bool = False

    @nn.compact
    def __call__(self, x):
        options = self.heads, self.causal, self.dtype
        if self.scanned:
            stack = nn.scan(
                Layer, variable_axes={"params": 0}, split_rngs={"params": True}, length=self.layers
            )
            return stack(*options)(x, None)[0]
        for at in range(self.layers):
            x = Layer(*options, name=f"layer{at}")(x)[0]
        return x


class LanguageModel(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        embed = nn.Embed(50, 32)
        x = Transformer(layers=1, causal=True)(embed(tokens))
        return nn.log_softmax(embed.attend(nn.RMSNorm()(x)))


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(8, (3, 3))(x)), (3, 3), (2, 2), "SAME")
        x = nn.GroupNorm(2)(nn.Conv(12, (3, 3), strides=2, feature_group_count=2)(x))
        return nn.Dense(10)(nn.avg_pool(nn.relu(x), (2, 2), (2, 2)).reshape(len(x), -1))


class Mixer(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(24, (4, 4), strides=4)(x).reshape(len(x), -1, 24)
        y = jnp.swapaxes(nn.LayerNorm()(x), 1, 2)
        x = x + jnp.swapaxes(nn.Dense(x.shape[1])(nn.gelu(nn.Dense(20)(y))), 1, 2)
        x = x + nn.Dense(24)(nn.gelu(nn.Dense(48)(nn.LayerNorm()(x))))
        return nn.Dense(10)(nn.LayerNorm()(x).mean(1))


def params_of(model, x):
    """Drawn by NumPy, which is quicker than Flax's initialisers and leaves no bias at zero."""
    draw = np.random.default_rng(0)

    def drawn(like):
        scale = (like.size // like.shape[-1]) ** -0.5 if like.ndim > 1 else 0.5
        return jnp.asarray(draw.normal(size=like.shape) * scale, like.dtype)

    return jax.tree.map(drawn, jax.eval_shape(model.init, jax.random.key(0), x))
