"""TT-Lang modules in Tenstorrent's simulator, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from tensix import Simulated
from tensix_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    case = CASES[name]
    kernel = Simulated(case.algorithm, case.mesh, case.schedule, case.sizes, case.dtype)
    inputs = case.inputs()
    if case.dtype == "bf16":
        inputs = [x.astype(ml_dtypes.bfloat16) for x in inputs]
    wanted = case.reference(*(x.astype("d") for x in inputs), **case.params)
    found = kernel(*inputs, **case.params)
    for ours, exact in zip(found, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        assert ours.dtype == inputs[0].dtype
        # Products take f32 operands, so only the result is rounded.
        rounding = 2**-8 if case.dtype == "bf16" else 0
        np.testing.assert_allclose(ours.astype("d"), exact, rounding, 1e-5 * abs(exact).max())
