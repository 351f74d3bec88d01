"""Kernels that are not in the library, and what the language refuses."""

import formulas
import kintile as kt
import numpy as np
import pytest
from formulas import assert_close, normal, one_func, textbook_attention

i, j, k, d, hidden = kt.dims("i j k d hidden")


def position_bias():
    table = kt.Input("table", kt.Dim("offset"))
    algorithm = textbook_attention(lambda s, i, j: s + table[i - j + j.size - 1], [table])
    arrays = [normal(45, 8), normal(70, 8), normal(70, 5), normal(114)]
    bias = arrays[3][np.arange(45)[:, None] - np.arange(70) + 69]
    return algorithm, arrays, formulas.attention(*(x[None] for x in arrays[:3]), mask=bias)[0], "j"


def bucketed_bias():
    table = kt.Input("table", kt.Dim("bucket"))
    algorithm = textbook_attention(
        lambda s, i, j: s + table[kt.minimum(abs(i - j) // 3, 7)], [table]
    )
    arrays = [normal(45, 8), normal(70, 8), normal(70, 5), normal(8)]
    bias = arrays[3][np.minimum(abs(np.arange(45)[:, None] - np.arange(70)) // 3, 7)]
    return algorithm, arrays, formulas.attention(*(x[None] for x in arrays[:3]), mask=bias)[0], "j"


def block_diagonal():
    algorithm = textbook_attention(lambda s, i, j: kt.select(i // 16 == j // 16, s, -kt.inf))
    arrays = [normal(70, 8, seed=seed) for seed in range(3)]
    blocks = np.arange(70) // 16
    return (
        algorithm,
        arrays,
        formulas.attention(*(x[None] for x in arrays), mask=blocks[:, None] == blocks)[0],
        "j",
    )


def gated_mlp_after_a_norm():
    x, gain = kt.Input("x", i, d), kt.Input("gain", d)
    gate, up, down = (
        kt.Input("gate", d, hidden),
        kt.Input("up", d, hidden),
        kt.Input("down", hidden, k),
    )
    n, g = kt.Func("n"), kt.Func("g")
    n[i, d] = x[i, d] * kt.rsqrt(kt.sum(d, x[i, d] ** 2) / d.size + 1e-6) * gain[d]
    g[i, hidden] = kt.sum(d, n[i, d] * gate[d, hidden])
    act = g[i, hidden] / (1 + kt.exp(-g[i, hidden])) * kt.sum(d, n[i, d] * up[d, hidden])
    algorithm = one_func(
        "gated", [x, gain, gate, up, down], (i, k), kt.sum(hidden, act * down[hidden, k])
    )
    arrays = [normal(27, 20), normal(20), normal(20, 61), normal(20, 61, seed=1), normal(61, 18)]
    normed = (
        arrays[0] / np.sqrt((arrays[0].astype("d") ** 2).mean(1, keepdims=True) + 1e-6) * arrays[1]
    )
    gated = normed @ arrays[2]
    return (
        algorithm,
        arrays,
        (gated / (1 + np.exp(-gated)) * (normed @ arrays[3])) @ arrays[4],
        "hidden",
    )


def best_cosine():
    a, b = kt.Input("a", i, d), kt.Input("b", j, d)
    norms = kt.sqrt(kt.sum(d, a[i, d] ** 2)) * kt.sqrt(kt.sum(d, b[j, d] ** 2))
    algorithm = one_func("cosine", [a, b], i, kt.max(j, kt.sum(d, a[i, d] * b[j, d]) / norms))
    arrays = [normal(31, 12), normal(83, 12)]
    units = [x / np.linalg.norm(x.astype("d"), axis=1, keepdims=True) for x in arrays]
    return algorithm, arrays, (units[0] @ units[1].T).max(1), "j"


def self_similarity():
    """One Func read under two names for its first dim."""
    x, other, n = kt.Input("x", i, d), kt.Dim("j", size=i.size), kt.Func("n")
    n[i, d] = x[i, d] - kt.sum(d, x[i, d]) / d.size
    algorithm = one_func(
        "similar", [x], i, kt.sum(other, kt.tanh(kt.sum(d, n[i, d] * n[other, d])))
    )
    array = normal(40, 9)
    centred = array - array.mean(1, keepdims=True, dtype="d")
    return algorithm, [array], np.tanh(centred @ centred.T).sum(1), "j"


@pytest.mark.parametrize(
    "make",
    [
        position_bias,
        bucketed_bias,
        block_diagonal,
        gated_mlp_after_a_norm,
        best_cosine,
        self_similarity,
    ],
)
def test_new_kernels_fuse_into_one_pass_and_run(machine, make):
    algorithm, arrays, wanted, reduced = make()
    sizes = {
        dim.name: size
        for x, array in zip(algorithm.inputs, arrays, strict=True)
        for dim, size in zip(x.dims, array.shape, strict=True)
    }
    cut = (
        kt.Schedule(algorithm)
        .distribute(reduced, kt.Cols)
        .distribute(i, kt.Rows)
        .tile(i, 4)
        .tile(reduced, 6)
    )
    for schedule in (None, cut):
        assert_close(kt.compile(algorithm, machine, schedule)(*arrays), wanted)
    assert_close(kt.reference(algorithm)(*arrays), wanted, 1e-6)
    text = kt.lower(algorithm, machine, cut, sizes=sizes)
    assert text.count("stage ") == text.count(f"one pass over {reduced} ") == 1


def softmax_parts():
    x = kt.Input("x", i, j)
    m, p, l = kt.Func("m"), kt.Func("p"), kt.Func("l")
    m[i] = kt.max(j, x[i, j])
    p[i, j] = kt.exp(x[i, j] - m[i])
    l[i] = kt.sum(j, p[i, j])
    return x, m, p, l


def test_an_intermediate_with_a_second_consumer_is_read_finished(machine):
    x, m, p, l = softmax_parts()
    algorithm = kt.Algorithm("parts", [x], [l, p, m])
    array = np.sort(normal(7, 90) * 9)
    schedule = kt.Schedule(algorithm).distribute(j, kt.Tiles).tile(j, 2)
    weights = np.exp(array.astype("d") - array[:, -1:])
    found = kt.compile(algorithm, machine, schedule)(array)
    for result, wanted in zip(found, [weights.sum(1), weights, array[:, -1]], strict=True):
        assert_close(result, wanted)


def test_where_no_rule_applies_it_makes_two_passes_and_says_so(machine):
    x, m, _, _ = softmax_parts()
    algorithm = one_func("gap", [x], i, kt.sum(j, kt.sqrt(m[i] - x[i, j])))
    array, schedule = normal(7, 90), kt.Schedule(algorithm).tile(j, 16)
    wanted = np.sqrt(array.max(1, keepdims=True).astype("d") - array).sum(1)
    assert_close(kt.compile(algorithm, machine, schedule)(array), wanted)
    assert "y takes a second pass, as no online rule lets it use an unfinished m" in kt.lower(
        algorithm, machine, schedule, sizes={"i": 7}
    )


def test_an_all_masked_log_sum_exp_is_what_its_formula_gives(machine):
    x, m, _, l = softmax_parts()
    safe = kt.select(m[i] == -kt.inf, 0, m[i])
    array = np.full((1, 40), -np.inf, "f")
    for value, wanted in [
        (m[i] + kt.log(l[i]), np.nan),
        (safe + kt.log(kt.sum(j, kt.exp(x[i, j] - safe))), -np.inf),
    ]:
        algorithm = one_func("lse", [x], i, value)
        schedule = kt.Schedule(algorithm).distribute(j, kt.Tiles).tile(j, 1)
        np.testing.assert_array_equal(kt.compile(algorithm, machine, schedule)(array), [wanted])


def test_a_func_that_cannot_fuse_is_stored_and_says_why(machine):
    x, f = kt.Input("x", i), kt.Func("f")
    f[i] = kt.exp(x[i])
    algorithm = one_func("delay", [x], i, kt.select(i >= 1, f[i - 1], 0))
    assert_close(kt.compile(algorithm, machine)(normal(9)), [0, *np.exp(normal(9)[:-1])])
    assert "f is stored because it is read at an index that may be out of range" in kt.lower(
        algorithm, machine
    )


def test_a_long_chain_of_stencils(machine):
    x = previous = kt.Input("x", i)
    wanted = array = normal(200)
    for step in range(1, 41):
        inner, func = kt.Dim(f"i{step}", size=i.size - 2 * step), kt.Func(f"f{step}")
        func[inner] = (previous[inner] + previous[inner + 1] + previous[inner + 2]) / 3
        previous, wanted = func, np.convolve(wanted, np.ones(3) / 3, "valid")
    assert_close(kt.compile(kt.Algorithm("blur", [x], [previous]), machine)(array), wanted)


def test_params_types_and_scalars(machine):
    x, keep = kt.Input("x", i, j), kt.Input("keep", j, dtype="bool")
    count, found, total = kt.Func("count"), kt.Func("found"), kt.Func("total")
    above = (x[i, j] > kt.Param("level")) & keep[j]
    count[i], found[i] = kt.sum(j, above), kt.max(j, above)
    total[()] = kt.cast(kt.sum((i, j), x[i, j]) * kt.Param("gain", 2), "f32")
    kernel = kt.compile(kt.Algorithm("stats", [x, keep], [count, found, total]), machine)
    array, mask = normal(9, 21, dtype="float16"), normal(21) > 0
    results = kernel(array, mask, level=1.5)
    assert [result.dtype for result in results] == ["int64", "bool", "float32"]
    assert results[0].tolist() == ((array > 1.5) & mask).sum(1).tolist()
    assert results[1].tolist() == ((array > 1.5) & mask).any(1).tolist()
    assert_close(results[2], 2 * array.sum(dtype="d"))
    with pytest.raises(TypeError, match="needs a value for param 'level'"):
        kernel(array, mask)
    with pytest.raises(TypeError, match="no param 'levle'; its params are: level, gain"):
        kernel(array, mask, levle=1)


def nested(depth):
    value = i
    for _ in range(depth):
        value = value + 1
    return value


def doubled(times):
    value = i
    for _ in range(times):
        value = value * value
    return value


X = kt.Input("x", i)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: kt.Func("f")[i], ValueError, "'f' is read before it is defined"),
        (lambda: X[i, j], ValueError, r"'x' has 1 dims \(i\), but is read with 2"),
        (lambda: X[i / 2], TypeError, "must be an integer.*use // or cast"),
        (lambda: X + 1, TypeError, "unsupported operand"),
        (lambda: kt.exp(X), TypeError, "'x' is a tensor; index it"),
        (lambda: 0 <= i < 3, TypeError, "no truth value"),
        (lambda: kt.select(X[i], 1, 2), TypeError, "select needs a bool"),
        (lambda: kt.sum(X[i], i), TypeError, "takes Dims, not Expr"),
        (lambda: kt.sum((i, i), 1), ValueError, "names dim 'i' twice"),
        (lambda: one_func("a", [X], i, X[j]), ValueError, "uses dim 'j', which is neither"),
        (lambda: one_func("a", [X], i + 1, 0), ValueError, "defined over plain dims"),
        (
            lambda: one_func("a", [], i, X[i]),
            ValueError,
            "input 'x', which is not among its inputs",
        ),
        (lambda: one_func("a", [X], j, 0), ValueError, "dim 'j' has no size"),
        (
            lambda: one_func("a", [X], i, kt.Input("x", i)[i]),
            ValueError,
            "two tensors of 'a' are named 'x'",
        ),
        (lambda: kt.Param("out"), ValueError, "may not be named 'out'"),
        (lambda: kt.Dim("n", size=i), TypeError, "integer formula of sizes"),
        (lambda: kt.Input("x", i, dtype="f8x"), ValueError, "unknown type 'f8x'"),
        (lambda: nested(2000), ValueError, "deeper than the limit of 1000"),
        (lambda: doubled(60), ValueError, "limit of 100000 nodes"),
        (
            lambda: kt.compile(one_func("a", [X], i, X[i + 1]))(normal(4)),
            ValueError,
            "has size 4, but is read at index 4",
        ),
        (
            lambda: kt.compile(one_func("a", [X], i, X[i]))(),
            TypeError,
            r"takes 1 inputs \(x\), but was given 0",
        ),
        (
            lambda: kt.emulate(kt.kernels.matmul(), sizes={"m": 1}),
            ValueError,
            "no dim 'm'; its dims are b, i, k, j",
        ),
        (
            lambda: kt.emulate(kt.kernels.matmul(), sizes={"i": 2**41}),
            ValueError,
            r"from 0 to 2\^40",
        ),
    ],
)
def test_bad_algorithms(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_the_deepest_allowed_expression_runs():
    assert kt.compile(one_func("deep", [X], i, nested(990)))(normal(3)).tolist() == [990, 991, 992]
