"""Kernels that are called on JAX's arrays."""

import jax
import jax.numpy as jnp
import kintile as kt
import numpy as np
import pytest
from formulas import normal


def arrays(*shapes):
    return [jnp.asarray(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]


def assert_trees_close(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert isinstance(ours, jax.Array)
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)


def scaled_lse(machine=None):
    i, j = kt.dims("i j")
    x, w, m, y = kt.Input("x", i, j), kt.Input("w", j), kt.Func("m"), kt.Func("y")
    score = x[i, j] * w[j] * kt.Param("scale", default=2.0)
    m[i] = kt.max(j, score)
    y[i] = m[i] + kt.log(kt.sum(j, kt.exp(score - m[i])))
    return kt.compile(kt.Algorithm("lse", [x, w], [y]), machine)


def jax_lse(x, w, scale=2.0):
    return jax.nn.logsumexp(x * w * scale, 1)


def summed(function):
    return lambda *given: jnp.sin(function(*given)).sum()


TRANSFORMS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.grad(summed(f), (0, 1)),
    "second": lambda f: jax.grad(summed(jax.grad(summed(f), 1))),
    "vmap": lambda f: lambda x, w: jax.vmap(f, (1, None))(jnp.stack([x, -x, 2 * x], 1), w),
    "vmap of grad": lambda f: (
        lambda x, w: jax.vmap(jax.grad(summed(f), 1), (0, None))(x[:, None], w)
    ),
    "grad of vmap": lambda f: jax.grad(summed(lambda x, w: jax.vmap(f, (None, 0))(x, x * w))),
    "traced param": lambda f: lambda x, w: jax.jit(lambda s: f(x, w, scale=s))(0.5),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_kernel_under_each_transform(name):
    given = arrays((5, 37), (37,))
    assert_trees_close(TRANSFORMS[name](scaled_lse())(*given), TRANSFORMS[name](jax_lse)(*given))


def test_one_traced_call_gives_each_gradient_in_turn():
    ours, given = jax.jit(scaled_lse()), arrays((3, 21), (21,))
    for wanted in (0, 1), 0, 1, (0, 1), 0:
        assert_trees_close(*[jax.grad(summed(f), wanted)(*given) for f in (ours, jax_lse)])


def test_a_kernel_on_the_mesh(mesh):
    given = arrays((5, 37), (37,))
    assert_trees_close(jax.jit(scaled_lse(mesh))(*given), jax_lse(*given))


def test_xla_passes_its_own_buffers():
    given = arrays((5, 37), (37,))
    text = jax.jit(scaled_lse()).lower(*given).compile().as_text()
    assert 'custom_call_target="kintile"' in text
    assert "copy(" not in text.replace("copy(%constant", "")


def heads_first(function):
    return lambda *qkv: function(*[x.swapaxes(1, 2) for x in qkv]).swapaxes(1, 2)


READY = {
    "matmul": (kt.matmul, jnp.matmul, [(2, 3, 7), (7, 5)]),
    "vector": (kt.matmul, jnp.matmul, [(7,), (2, 7, 5)]),
    "softmax": (lambda x: kt.softmax(x, 0), lambda x: jax.nn.softmax(x, 0), [(4, 9)]),
    "layer_norm": (
        kt.layer_norm,
        lambda x, w: jax.nn.standardize(x, epsilon=1e-5) * w,
        [(2, 3, 9), (9,)],
    ),
    "attention": (
        lambda *qkv: kt.attention(*qkv, causal=True),
        heads_first(lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True)),
        [(2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8)],
    ),
    "cross_entropy": (
        lambda x: kt.cross_entropy(x, jnp.array([2, 0, 1])),
        lambda x: -jax.nn.log_softmax(x)[jnp.arange(3), jnp.array([2, 0, 1])],
        [(3, 6)],
    ),
}


@pytest.mark.parametrize("name", READY)
def test_ready_calls_and_their_gradients(name):
    ours, theirs, shapes = READY[name]
    given = arrays(*shapes)
    both = [jax.jit(lambda *x, f=f: (f(*x), jax.grad(summed(f))(*x))) for f in (ours, theirs)]
    assert_trees_close(both[0](*given), both[1](*given))


def test_indices_come_back_as_int32_and_have_no_gradient():
    i, j = kt.dims("i j")
    x, top, where = kt.Input("x", i, j), kt.Func("top"), kt.Func("where")
    top[i], where[i] = kt.max(j, x[i, j]), kt.argmax(j, x[i, j])
    kernel, (given,) = kt.compile(kt.Algorithm("best", [x], [top, where])), arrays((4, 11))
    assert_trees_close(kernel(given), (given.max(1), given.argmax(1)))
    gradient = jax.grad(lambda x: kernel(x)[0].sum())(given)
    assert_trees_close(gradient, jax.nn.one_hot(given.argmax(1), 11))


def test_a_captured_function_may_call_a_kernel():
    kernel, given = scaled_lse(), arrays((5, 37), (37,))
    graph = kt.capture(lambda x, w: kernel(x + 1, w, scale=0.5) * 2, *given)
    assert_trees_close(kt.compile(graph)(*given), jax_lse(given[0] + 1, given[1], 0.5) * 2)


def test_wrong_calls_are_named():
    kernel, (x, w) = scaled_lse(), arrays((5, 37), (37,))
    with pytest.raises(ValueError, match="dim 'j' is 37"):
        kernel(x, w[:5])
    with pytest.raises(TypeError, match="has no param 'gain'"):
        kernel(x, w, gain=1.0)
    with pytest.raises(TypeError, match="takes no out"):
        kernel(x, w, out=x[:, 0])
    with pytest.raises(TypeError, match="scale is a param, and a param has no derivative"):
        jax.grad(lambda scale: kernel(x, w, scale=scale).sum())(1.0)
    with pytest.raises(TypeError, match=r"topk takes no JAX arrays; compile kt.kernels.topk"):
        kt.topk(x, 2)
    with pytest.raises(Exception, match="index 9"):
        kt.cross_entropy(x[:, :4], jnp.full(5, 9)).block_until_ready()
