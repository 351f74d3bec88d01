"""Each scalar operation on all pairs of special values, against NumPy."""

import math
import operator

import kintile as kt
import numpy as np
import pytest
from formulas import elementwise, one_func
from ml_dtypes import bfloat16

F32 = np.finfo("f")
SIZES = [0, F32.smallest_subnormal, F32.tiny, 2**-20, 0.1, 0.5, 1 - 2**-24, 1, 1 + 2**-23, 1.5, 2]
SIZES += [3, 5, 10, 15, 1000, 8192, 2**24 - 1, 2**24, 1e8, 2**31, 2**63, F32.max, np.inf]
FLOATS = np.array([np.nan, *SIZES, *(-np.float64(size) for size in SIZES)], "f")
INTEGERS = np.array(
    [0, -(2**63), -(2**31)]
    + [sign * size for size in (1, 2, 3, 7, 2**31 - 1, 2**32, 2**63 - 1) for sign in (1, -1)]
)
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def assert_same(found, wanted, arguments, ulps=0, signed_zeros=True):
    """NaN, infinity and zero are exact, sign and all. So is the rest, unless `ulps` says."""
    assert found.dtype == wanted.dtype
    is_right = found == wanted
    if found.dtype.kind == "f":
        is_usual = np.isfinite(wanted) & (wanted != 0)
        is_right |= is_usual & (abs(found - wanted) <= ulps * np.spacing(abs(wanted) / 2) * 2)
        is_right &= (np.signbit(found) == np.signbit(wanted)) | (not signed_zeros)
        is_right |= np.isnan(found) & np.isnan(wanted)
    wrong = [
        (*(argument[at] for argument in arguments), found[at], wanted[at])
        for at in np.flatnonzero(~is_right)[:8]
    ]
    assert not wrong, f"(arguments, found, wanted): {wrong}"


def as_constants(function, *arrays):
    """The compiler folds constants, by other code than the kernels run."""
    (i,) = kt.dims("i")
    x = kt.Input("x", i)
    params = [kt.Param(f"p{at}") for at in range(len(arrays))]
    kernel = kt.compile(one_func("folded", [x], i, function(*params)))
    place = np.zeros(1, "f")
    return np.concatenate(
        [
            kernel(place, **{f"p{at}": float(value) for at, value in enumerate(values)})
            for values in zip(*arrays, strict=True)
        ]
    )


def by_reference(function, *arrays):
    (i,) = kt.dims("i")
    inputs = [kt.Input(f"x{at}", i, dtype=array.dtype) for at, array in enumerate(arrays)]
    found = kt.reference(one_func("map", inputs, i, function(*(x[i] for x in inputs))))(*arrays)
    return found.astype("f") if found.dtype.kind == "f" else found


@pytest.fixture(params=[elementwise, as_constants, by_reference])
def apply(request):
    with np.errstate(all="ignore"):
        yield request.param


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "mod", *COMPARISONS])
def test_exact_operators(apply, name):
    operation, arrays = getattr(operator, name), pairs(FLOATS)
    assert_same(apply(operation, *arrays), operation(*arrays), arrays)


def test_floor_division(apply):
    arrays = pairs(FLOATS)
    found, wanted = apply(operator.floordiv, *arrays), operator.floordiv(*arrays)
    # Where f32 cannot hold every whole number, NumPy's own quotient is rounded twice.
    assert_same(found, wanted, arrays, ulps=np.where(abs(wanted) < 2**22, 0, 2))


def test_powers(apply):
    a, b = pairs(FLOATS)
    # NumPy takes a root for an exponent of one half if that is a scalar, and C's pow for arrays.
    assert_same(apply(operator.pow, a, b), (a.astype("d") ** b).astype("f"), (a, b), ulps=1)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extremes(apply, name):
    arrays = pairs(FLOATS)
    # Which of two zeros NumPy takes depends on the processor.
    found = apply(getattr(kt, name), *arrays)
    assert_same(found, getattr(np, name)(*arrays), arrays, signed_zeros=False)


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        (operator.neg, np.negative, 0),
        (abs, np.abs, 0),
        (kt.floor, np.floor, 0),
        (kt.round, np.rint, 0),
        (lambda x: kt.round(kt.cast(x + 2.5, "f32")), lambda x: np.rint((x + 2.5).astype("f")), 0),
        (kt.sqrt, np.sqrt, 0),
        (kt.rsqrt, lambda x: 1 / np.sqrt(x), 2),
        (kt.exp, np.exp, 6),
        (kt.log, np.log, 3),
        (kt.log2, np.log2, 1),
        (kt.log10, np.log10, 1),
        (kt.tanh, np.tanh, 3),
        (kt.erf, np.vectorize(math.erf), 3),
        (kt.sin, np.sin, 1),
        (kt.cos, np.cos, 1),
        (lambda x: x**3, lambda x: x**3, 2),
        (lambda x: x**-2, lambda x: x**-2, 1),
        (lambda x: x**0, lambda x: x**0, 0),
        (lambda x: kt.select(x < 1, x, -x), lambda x: np.where(x < 1, x, -x), 0),
    ],
)
def test_functions(apply, function, exact, ulps):
    assert_same(apply(function, FLOATS), exact(FLOATS.astype("d")).astype("f"), [FLOATS], ulps)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, bool, "int32", "int64"])
def test_casts(apply, dtype):
    if np.dtype(dtype).kind == "i":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        whole = [int(min(max(float(value), low), high)) for value in np.nan_to_num(FLOATS)]
        wanted = np.array(whole, dtype)
    else:
        wanted = FLOATS.astype(dtype)
    found = apply(lambda x: kt.cast(x, dtype), FLOATS)
    if dtype in (bfloat16, np.float16):
        found, wanted = found.astype("f"), wanted.astype("f")
    assert_same(found, wanted, [FLOATS])


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.float16])
@pytest.mark.parametrize("is_stored", [True, False])
def test_nan_and_infinity_survive_a_change_of_type(dtype, is_stored):
    def tests(module, select):
        return [
            lambda a, b: a != b,
            lambda a, b: (a != a) | (abs(b) == np.inf),
            lambda a, b: module.maximum(a, b) < 2,
            lambda a, b: select(a % b != a % b, 1, select(abs(a // b) == np.inf, 2, 3)),
            lambda a, b: (a**b == np.inf) | (module.log2(a) != module.log2(a)),
        ]

    with np.errstate(all="ignore"):
        values = FLOATS[(abs(FLOATS) < 2**10) & (abs(FLOATS) > 0.2) | ~np.isfinite(FLOATS)]
        wide = pairs(np.append(values, np.float32(0)))
        narrow = [array.astype(dtype) for array in wide]
        for ours, theirs in zip(tests(kt, kt.select), tests(np, np.where), strict=True):

            def rounded(a, b, ours=ours):
                return ours(kt.cast(a, dtype), kt.cast(b, dtype))

            found = elementwise(ours, *narrow) if is_stored else elementwise(rounded, *wide)
            assert_same(found, theirs(*(array.astype("f") for array in narrow)), wide)


@pytest.mark.parametrize("constant", [np.inf, -np.inf, np.nan, 0.0, -0.0, 1.0, -1.0])
def test_a_special_constant_in_a_kernel(constant):
    operations = [
        getattr(operator, name) for name in ("add", "mul", "truediv", "floordiv", "mod", "pow")
    ]
    values = FLOATS[(abs(FLOATS) > 0.01) | (FLOATS == 0) | np.isnan(FLOATS)]
    constants = np.full_like(values, constant)
    with np.errstate(all="ignore"):
        for operation in operations:
            found = elementwise(lambda x, do=operation: do(x, constant), values)
            assert_same(found, operation(values, constants), [values], ulps=1)
            found = elementwise(lambda x, do=operation: do(constant, x), values)
            assert_same(found, operation(constants, values), [values], ulps=1)


def test_a_cast_to_f32_rounds_a_constant(apply):
    def lost(x):
        return kt.cast(kt.cast(2.0**24 + 1, "f32") + x, "f32") - 2.0**24

    assert apply(lost, np.array([1, 2], "f")).tolist() == [0, 2]


@pytest.mark.parametrize("run", [elementwise, by_reference])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", *COMPARISONS])
def test_integer_operators(run, dtype, name):
    arrays = pairs(INTEGERS[INTEGERS.astype(dtype) == INTEGERS].astype(dtype))
    operation = getattr(operator, name)
    with np.errstate(all="ignore"):
        wanted = operation(*(array.astype("int64") for array in arrays))
    assert_same(run(operation, *arrays), wanted, arrays)


@pytest.mark.parametrize("run", [elementwise, by_reference])
def test_integer_functions(run):
    a, b = pairs(INTEGERS)
    for ours, theirs in [
        (lambda x, y: kt.maximum(x, -y), lambda x, y: np.maximum(x, -y)),
        (lambda x, y: kt.minimum(abs(x), y), lambda x, y: np.minimum(abs(x), y)),
        (lambda x, y: x // 0 + y % 0 + x // -1 + y % -3, lambda x, y: -x + y % -3),
        (lambda x, y: kt.floor(x) ** 3 + y, lambda x, y: x**3 + y),
        (lambda x, y: kt.cast(x, "int32") + y, lambda x, y: x.astype("int32") + y),
        (lambda x, y: kt.cast(x, "f32") + 0 * y, lambda x, y: x.astype("f")),
    ]:
        assert_same(run(ours, a, b), theirs(a, b), (a, b))


def test_exact_powers_and_their_logarithms_are_exact(apply):
    twos, tens = np.arange(-149, 128, dtype="f"), np.arange(11, dtype="f")
    for base, logarithm, exponents in (2.0, kt.log2, twos), (10.0, kt.log10, tens):
        powers = (base ** exponents.astype("d")).astype("f")
        assert apply(lambda x, base=base: base**x, exponents).tolist() == powers.tolist()
        assert apply(logarithm, powers).tolist() == exponents.tolist()
    bases, exponents = pairs(np.arange(-8, 9, dtype="f"))
    bases, exponents = bases[exponents >= 0], exponents[exponents >= 0]
    assert (apply(operator.pow, bases, exponents) == bases.astype("d") ** exponents).all()
    roots = np.arange(4000, dtype="f")
    assert (elementwise(lambda x: x**0.5, roots * roots) == roots).all()


def test_remainders_and_powers_at_every_scale():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2**32, (2, 200_003), "uint32").view("f")
    near = (rng.integers(-(2**24), 2**24, a.size) * rng.random(a.size) ** 9).astype("f")
    with np.errstate(all="ignore"):
        for arrays in (a, b), (near.round() * b, b), (near, rng.normal(size=a.size).astype("f")):
            for operation in operator.mod, operator.floordiv:
                assert_same(elementwise(operation, *arrays), operation(*arrays), arrays)
        for base in abs(a), 1 + near * 2**-24:
            exponent = (rng.uniform(-150, 130, a.size) / np.log2(base)).astype("f")
            wanted = (base.astype("d") ** exponent).astype("f")
            assert_same(elementwise(operator.pow, base, exponent), wanted, (base, exponent), 1)


def test_an_integer_takes_only_small_whole_exponents():
    (i,) = kt.dims("i")
    for power in lambda: i**17, lambda: i**-1, lambda: 2**i:
        with pytest.raises(ValueError, match=r"from 1 to 16, not .*make either side a float"):
            power()
