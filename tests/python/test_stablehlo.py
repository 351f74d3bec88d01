"""JAX's and TensorFlow's programs, against what XLA makes of them."""

from importlib.util import find_spec

import flax.linen as nn
import jax
import jax.numpy as jnp
import kintile as kt
import numpy as np
import pytest
from flax_models import CNN, LanguageModel, Mixer
from formulas import normal
from jax import lax
from twins import Transformer, params_of


def floats(*shape, seed=0):
    return jnp.asarray(normal(*shape, seed=seed))


def check(function, *given, machine=None, tolerance=2e-5):
    graph = kt.capture(function, *given)
    found, wanted = kt.compile(graph, machine)(*given), jax.jit(function)(*given)
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    pairs = list(zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True))
    wide = [np.asarray(theirs, np.float64) for _, theirs in pairs]
    largest = max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in wide)
    for (ours, theirs), exact in zip(pairs, wide, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        slack = tolerance * largest if jnp.issubdtype(ours.dtype, jnp.floating) else 0
        np.testing.assert_allclose(np.asarray(ours, np.float64), exact, rtol=0, atol=slack)
    return graph


MODELS = {
    "transformer": (LanguageModel(), lambda: jnp.arange(24).reshape(2, 12) * 7 % 50),
    "cnn": (CNN(), lambda: floats(2, 16, 16, 3)),
    "mixer": (Mixer(), lambda: floats(2, 16, 16, 3)),
    "scanned": (Transformer(3, scanned=True), lambda: floats(2, 12, 32)),
}


@pytest.mark.parametrize("name", MODELS)
def test_flax_models_and_their_gradients(name, machine):
    model, x = MODELS[name][0], MODELS[name][1]()
    params = params_of(model, x)
    check(model.apply, params, x, machine=machine)
    check(jax.grad(lambda params: (model.apply(params, x) ** 2).mean()), params, machine=machine)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_attention_and_norms_fuse_by_the_general_rules(dtype, mesh):
    model, x = Transformer(1, causal=True, dtype=dtype), floats(2, 200, 64).astype(dtype)
    tolerance = 2e-5 if dtype == jnp.float32 else 3e-2
    graph = check(model.apply, params_of(model, x), x, machine=mesh, tolerance=tolerance)
    steps = kt.lower(graph)
    assert steps.count(" = ") <= 9
    assert "200, 200" not in steps


def test_one_short_head_fuses_too():
    q, k, v = (floats(100, 32, seed=seed) for seed in range(3))
    assert "1 steps" in kt.lower(check(lambda q, k, v: jax.nn.softmax(q @ k.T) @ v, q, k, v))


def collatz(n):
    def step(state):
        return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


X, IDS = floats(6, 8), jnp.array([[4, 0, 4], [-1, 9, 2]])
SPECIAL = jnp.array([1.0, -0.0, np.nan, 0.0, -np.inf, -np.nan, 1.0, np.inf, -3.0])
PROGRAMS = {
    "while on data": (collatz, jnp.int32(27)),
    "layers by while": (
        lambda x, n: lax.fori_loop(0, n, lambda i, y: jnp.tanh(y @ x.T @ x + i), x),
        X,
        jnp.int32(2),
    ),
    "long scan": (lambda x: lax.scan(lambda c, y: (c / 2 + y, c), x[0], x), floats(300, 4)),
    "switch": (lambda i, x: lax.switch(i, [jnp.sin, jnp.abs, jnp.exp], x), jnp.int32(1), X),
    "cond": (lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), X),
    "take": (
        lambda x, i: (x[i], x.at[i].get(mode="fill"), jnp.take_along_axis(x[:2], i, 1)),
        X,
        IDS,
    ),
    "scatters": (
        lambda x, i: (x.at[i].add(x[0]), x.at[i].max(0.3), x.at[i[1], 2:5].set(7), x.at[i].mul(2)),
        X,
        IDS,
    ),
    "slices": (
        lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i, 1), (2, 3)), (1, i)),
        X,
        jnp.int32(7),
    ),
    "views": (lambda x: (x[::-2, 1::3].T.reshape(-1), jnp.tile(x[:2], (2, 3)), x), X),
    "pads": (lambda x: lax.pad(x, 2.0, [(1, -2, 1), (-3, 2, 2)]), X),
    "joins": (lambda x: (jnp.concatenate([-x[:, 4:], x[:, :4]], 1), jnp.vstack([x, x[:1], x])), X),
    "scans": (lambda x: (x.cumsum(1), lax.cummax(x, 0, reverse=True), x.cumprod(1), x.prod(0)), X),
    "orders": (lambda x: (x.argmax(), x.argmin(), x.argsort(), *lax.top_k(x, 4)), SPECIAL),
    "integers": (
        lambda i: (lax.div(i, 3 - i[::-1]), lax.rem(i, -3), i >> 1, (i * 99).astype("int8")),
        IDS,
    ),
    "functions": (
        lambda x: (jnp.expm1(x), jnp.log1p(x * x), jnp.arctan2(x, x[::-1]), jnp.cbrt(x)),
        X,
    ),
    "special functions": (lambda x: (lax.erf(x), lax.lgamma(x * x + 1), jnp.sinh(x)), X),
    "bits": (lambda x: (x.view("int32"), jnp.nextafter(x, 9), jnp.signbit(x.astype("float16"))), X),
    "rounding": (lambda x: (x.astype("bfloat16").astype("float32") - x) * 1e3, X),
    "ties": (jax.grad(lambda x: (x @ x.T).max(1).sum()), X),
    "empty": (lambda x: (x[:0] + 1, x[:, :0].sum(1), x[:, :0] @ x[:0]), X),
    "transposed convolution": (
        lambda x, w: lax.conv_transpose(x, w, (2,), "SAME"),
        floats(2, 5, 3),
        floats(3, 3, 4),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_operations(name, tmp_path):
    function, *given = PROGRAMS[name]
    check(function, *given).save(tmp_path / "graph.json")
    found = kt.compile(kt.Graph.load(tmp_path / "graph.json"))(*given)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, jax.jit(function)(*given))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_loop_on_data_runs_on_the_mesh_but_needs_data_to_be_timed(mesh):
    graph = kt.capture(collatz, jnp.int32(6))
    count, report = kt.compile(graph, mesh).profile(jnp.int32(6))
    assert count == 8
    assert report.cycles > kt.compile(graph, mesh).profile(jnp.int32(2))[1].cycles
    with pytest.raises(ValueError, match="while loop whose length depends on data"):
        kt.emulate(graph, mesh)


@pytest.mark.parametrize("form", ["text", "saved on Windows", "portable"])
def test_files_of_jax_export(form, tmp_path):
    model, x = nn.Dense(5), floats(3, 4)
    params = params_of(model, x)
    exported = jax.export.export(jax.jit(lambda p, x: nn.gelu(model.apply(p, x), False)))(params, x)
    text = exported.mlir_module()
    contents = {
        "text": text.encode(),
        "saved on Windows": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "portable": exported.mlir_module_serialized,
    }
    (path := tmp_path / "model.mlir").write_bytes(contents[form])
    found = kt.compile(kt.Graph.load(path))(params, x)
    np.testing.assert_allclose(found, exported.call(params, x), atol=1e-6)


def test_a_closure_has_weights_that_a_file_leaves_out(tmp_path):
    w = floats(80, 80)
    graph = kt.capture(lambda x: x @ w, floats(2, 80))
    graph.save(path := tmp_path / "graph.json")
    assert path.stat().st_size < 3000
    found = kt.compile(kt.Graph.load(path, weights={"weight0": 2 * w}))(
        np.ones((2, 80), np.float32)
    )
    np.testing.assert_allclose(found[0], 2 * w.sum(0), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.fft.rfft(x).real, "stablehlo.fft is not supported"),
        (lambda x: jnp.linalg.cholesky(x @ x.T), "custom_call @lapack_spotrf"),
        (lambda x: x.astype("uint16"), "a result has elements of ui16"),
    ],
)
def test_what_is_refused_is_named(function, message):
    with pytest.raises(NotImplementedError, match=message):
        kt.capture(function, X)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "has no function main"),
        (b"module { func.func @main(", "model.mlir is not valid StableHLO"),
        (b"ML\xefR\x0b\x00\x01", "model.mlir is not valid StableHLO"),
        (b"func.func @main() { call @main() : () -> ()\n return }", "deeper than the limit of 64"),
    ],
)
def test_a_damaged_program(contents, message, tmp_path):
    (path := tmp_path / "model.mlir").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        kt.Graph.load(path)


KERAS = """
import keras, tensorflow as tf
from keras import layers
image = keras.Input((8, 8, 3))
x = layers.BatchNormalization()(layers.Conv2D(8, 3, activation="relu")(image))
x = layers.Reshape((9, 8))(layers.MaxPooling2D()(x))
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
model = keras.Model(image, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x)))
x = tf.random.normal((2, 8, 8, 3), seed=0)
graph = kt.capture(tf.function(model), x)
for machine in "host", kt.Machine("dojo", (2, 2)):
    model.weights[0].assign(model.weights[0] * 2)
    found = kt.compile(graph, machine)(x)
    assert isinstance(found, tf.Tensor)
    np.testing.assert_allclose(found, model(x), atol=1e-5)
"""


@pytest.mark.skipif(not find_spec("tensorflow"), reason="it is installed on x86-64 only")
def test_a_keras_model(python):
    """In a process of its own, since TensorFlow and Triton each bring an LLVM."""
    python(KERAS, KERAS_BACKEND="tensorflow")
