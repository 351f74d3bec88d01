"""Stock Flax layers, put together as a language model, a CNN and an MLP-Mixer."""

import flax.linen as nn
import jax.numpy as jnp
from twins import Transformer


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
