"""Kernels written once as formulas, for tiled mesh machines and CPU cores."""

from math import inf

from kintile import kernels, schedules
from kintile._core import (
    Algorithm, Axis, Cols, Dim, Expr, Func, Groups, Input, Kernel, Machine, Param, Report, Rows,
    Schedule, ScheduleError, Tiles, Tuned, __version__, abs, attention, autotune, cast, compile, conv2d,
    cos, cross_entropy, emulate, erf, estimate, exp, layer_norm, log, log_softmax, lower, matmul,
    max, maximum, min, minimum, mlp, reference, rms_norm, rsqrt, select, sin, softmax, sqrt, sum, tanh,
)

__all__ = [
    "Algorithm", "Axis", "Cols", "Dim", "Expr", "Func", "Groups", "Input", "Kernel", "Machine", "Param", "Report", "Rows",
    "Schedule", "ScheduleError", "Tiles", "Tuned", "__version__", "abs", "attention", "autotune", "cast", "compile", "conv2d",
    "cos", "cross_entropy", "dims", "emulate", "erf", "estimate", "exp", "inf", "kernels", "layer_norm", "log", "log_softmax", "lower", "matmul",
    "max", "maximum", "min", "minimum", "mlp", "reference", "rms_norm", "rsqrt", "schedules", "select", "sin", "softmax", "sqrt", "sum", "tanh",
]


def dims(names: str) -> tuple[Dim, ...]:
    """A Dim for each of the names, which are separated by spaces or commas."""
    return tuple(Dim(name) for name in names.replace(",", " ").split())
