"""The tests of each scalar operation on special values, through Triton."""

import kintile as kt
import numpy as np
import pytest
import test_special_values as shared
from emitted import Emitted
from formulas import one_func
from test_special_values import test_casts as test_casts
from test_special_values import test_exact_operators as test_exact_operators
from test_special_values import test_extremes as test_extremes
from test_special_values import test_floor_division as test_floor_division
from test_special_values import test_functions as test_functions
from test_special_values import test_powers as test_powers


def in_triton(function, *arrays):
    (i,) = kt.dims("i")
    inputs = [kt.Input(f"x{at}", i, dtype=array.dtype) for at, array in enumerate(arrays)]
    algorithm = one_func("map", inputs, i, function(*(x[i] for x in inputs)))
    return Emitted(algorithm, sizes={"i": len(arrays[0])})(*arrays)[0]


@pytest.fixture
def apply():
    with np.errstate(all="ignore"):
        yield in_triton


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "lt", "eq"])
def test_integer_operators(dtype, name):
    shared.test_integer_operators(in_triton, dtype, name)


def test_integer_functions():
    shared.test_integer_functions(in_triton)
