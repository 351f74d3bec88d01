"""The functions that take a graph as they take an algorithm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, overload

from kintile import _core
from kintile._core import Algorithm, GraphReport, Report, Tuned
from kintile._graphs.graph import CompiledGraph, Graph
from kintile._kernel import Kernel

if TYPE_CHECKING:
    from kintile._core import _DType, _Machine, _Schedule, _Sizes


def for_graph(
    graph: Graph, machine: "_Machine", sizes: "_Sizes", **refused: Any
) -> tuple[_core.Graph, _core.Machine, dict[str, int]]:
    for name, value in refused.items():
        if value is not None and value is not False:
            raise TypeError(f"{name} is for an algorithm, and {graph.name} is a graph")
    by_name = {str(symbol): size for symbol, size in (sizes or {}).items()}
    return graph._native, _core.to_machine(machine), by_name


@overload
def compile(
    algorithm: Algorithm, machine: "_Machine" = None, schedule: "_Schedule" = None
) -> Kernel: ...
@overload
def compile(
    algorithm: Graph, machine: "_Machine" = None, *, weights: Mapping[str, Any] | None = None
) -> CompiledGraph: ...
def compile(
    algorithm: Algorithm | Graph,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    *,
    weights: Mapping[str, Any] | None = None,
) -> Kernel | CompiledGraph:
    """Without a schedule it takes a stored tuning result, or else the default. It never tunes.

    Without a machine, a kernel runs where its tensors are: on the host, or on their GPU. A graph
    then runs on the host, and takes the `weights` that it does not refer to already.
    """
    if isinstance(algorithm, Graph):
        for_graph(algorithm, machine, None, schedule=schedule)
        return CompiledGraph(algorithm, machine, weights)
    if weights is not None:
        raise TypeError("weights are for a graph; pass an algorithm's as its inputs")
    return Kernel(algorithm, machine, schedule)


def emulate(
    algorithm: Algorithm | Graph,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    sizes: "_Sizes" = None,
    dtype: "_DType" = None,
) -> Report:
    """The emulator's Report, without data. That of a graph is a GraphReport."""
    if not isinstance(algorithm, Graph):
        return _core.emulate(algorithm, machine, schedule, sizes, dtype)
    return _core.emulate_graph(
        *for_graph(algorithm, machine, sizes, schedule=schedule, dtype=dtype)
    )


def lower(
    algorithm: Algorithm | Graph,
    machine: "_Machine" = None,
    schedule: "_Schedule" = None,
    sizes: "_Sizes" = None,
    dtype: "_DType" = None,
) -> str:
    """The Program as pseudo-code, with notes on what fused and why the rest did not.

    For a graph, its steps once they are fused.
    """
    if not isinstance(algorithm, Graph):
        return _core.lower(algorithm, machine, schedule, sizes, dtype)
    return _core.lower_graph(*for_graph(algorithm, machine, sizes, schedule=schedule, dtype=dtype))


@overload
def autotune(
    algorithm: Algorithm,
    machine: "_Machine" = None,
    sizes: "_Sizes" = None,
    dtype: "_DType" = None,
    **options: Any,
) -> Tuned: ...
@overload
def autotune(
    algorithm: Graph, machine: "_Machine" = None, sizes: "_Sizes" = None, **options: Any
) -> GraphReport: ...
def autotune(
    algorithm: Algorithm | Graph,
    machine: "_Machine" = None,
    sizes: "_Sizes" = None,
    dtype: "_DType" = None,
    **options: Any,
) -> Tuned | GraphReport:
    """Finds the fastest schedule, checks it on data, and stores it for `compile`.

    The options are `schedule`, `budget`, `seed`, `cache`, `exhaustive`, `check_inputs` and
    `check_params`. A graph, whose distinct kernels it tunes, takes `budget`, `seed` and `cache`.
    """
    if not isinstance(algorithm, Graph):
        return _core.autotune(algorithm, machine, sizes, dtype, **options)
    own = options.pop("budget", None), options.pop("seed", 0), options.pop("cache", True)
    return _core.tune_graph(*for_graph(algorithm, machine, sizes, dtype=dtype, **options), *own)
