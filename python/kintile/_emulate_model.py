"""A whole PyTorch model on an emulated mesh."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kintile._model_report import ModelReport, recording

if TYPE_CHECKING:
    from kintile._core import _Machine


def emulate_model(
    model: Callable[..., Any], machine: "_Machine", /, *args: Any, **kwargs: Any
) -> ModelReport:
    """The report of `model(*args, **kwargs)` on a mesh, from shapes alone.

    No kernel runs, so the model and its inputs may be on PyTorch's `meta` device.
    """
    from kintile._torch.backend import run_on_shapes

    with recording() as report:
        run_on_shapes(model, machine, args, kwargs)
    return report
