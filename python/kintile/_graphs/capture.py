"""Picks the front end for a function."""

from collections.abc import Callable
from typing import Any

from kintile._graphs.calls import FlatFunction
from kintile._graphs.graph import Graph, framework_of, need_jax


def capture(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Traces a PyTorch module or function, a JAX function, or a `tf.function`.

    The example arguments choose the framework. Those that are no arrays become part of the graph.
    """
    if not callable(function):
        raise TypeError(f"capture takes a module or a function, not {type(function).__name__}")
    flat = FlatFunction(function, args, kwargs)
    found = {framework_of(example) for example in flat.examples} - {None}
    if any(type(example).__name__ == "ShapeDtypeStruct" for example in flat.examples):
        found.add("jax")
    if len(found) != 1:
        raise TypeError(
            "capture needs example arrays of one framework (PyTorch, JAX or TensorFlow), and got "
            + (" and ".join(sorted(map(str, found))) or "none")
        )
    if found == {"torch"}:
        from kintile._torch.capture import graph_of
    elif found == {"jax"}:
        from kintile._jax.capture import graph_of
    else:
        need_jax("reading TensorFlow's StableHLO")
        from kintile._stablehlo.tensorflow import graph_of
    native, weights = graph_of(flat)
    return Graph(native, flat.convention, weights)
