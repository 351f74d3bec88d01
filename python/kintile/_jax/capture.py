"""The JAX front end."""

from collections.abc import Mapping
from typing import Any

import jax

from kintile import _core
from kintile._graphs.calls import MOST_CONSTANT_ELEMENTS, FlatFunction
from kintile._stablehlo.modules import Argument, read_module


def graph_of(flat: FlatFunction) -> tuple[_core.Graph, dict[str, Any]]:
    """Large arrays that the function closes over are its weights. Those that it takes in a mapping,
    as Flax passes its parameters, are inputs that a mesh may keep in SRAM."""
    closed = jax.make_jaxpr(flat)(*flat.examples)
    large = [at for at, x in enumerate(closed.consts) if x.size > MOST_CONSTANT_ELEMENTS]
    weights = {f"weight{number}": closed.consts[at] for number, at in enumerate(large)}

    def with_weights(given: list[Any], *arrays: Any) -> Any:
        consts = dict(enumerate(closed.consts)) | dict(zip(large, given, strict=True))
        return jax.core.eval_jaxpr(closed.jaxpr, list(consts.values()), *arrays)

    traced = jax.jit(with_weights, keep_unused=True).trace([*weights.values()], *flat.examples)
    module = traced.lower(lowering_platforms=("cpu",)).compiler_ir("stablehlo")
    arguments = [
        *(Argument(name, is_weight=True) for name in weights),
        *(
            Argument(path, stays=isinstance(flat.template[path.partition(".")[0]], Mapping))
            for path in flat.paths
        ),
    ]
    native, constants = read_module(module, flat.name, arguments, flat.convention.text())
    return native, weights | constants
