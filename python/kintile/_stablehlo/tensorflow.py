"""The TensorFlow front end: its XLA path writes StableHLO."""

from typing import Any

import tensorflow as tf

from kintile import _core
from kintile._graphs.calls import FlatFunction
from kintile._stablehlo.modules import Argument, parsed, read_module


def graph_of(flat: FlatFunction) -> tuple[_core.Graph, dict[str, Any]]:
    traced = tf.function(lambda *arrays: flat(*arrays), jit_compile=True)
    concrete = traced.get_concrete_function(*flat.examples)
    by_handle = {id(variable.handle): variable for variable in concrete.variables}
    weights: dict[str, Any] = {}
    for captured in concrete.captured_inputs:
        is_variable = id(captured) in by_handle
        name = by_handle[id(captured)].name.removesuffix(":0") if is_variable else "captured"
        unique = name if name not in weights else f"{name}.{len(weights)}"
        weights[unique] = by_handle.get(id(captured), captured)
    text = traced.experimental_get_compiler_ir(*flat.examples)(stage="stablehlo")
    arguments = [*map(Argument, flat.paths), *(Argument(name, True) for name in weights)]
    module = parsed(text, flat.name)
    main = next(op for op in module.body.operations if op.attributes["sym_name"].value == "main")
    if len(main.type.inputs) != len(arguments):
        raise NotImplementedError(
            f"{flat.name}: XLA takes one of its tensors as a constant; pass that as a Python number"
        )
    if len(main.type.results) != len(concrete.outputs):
        raise NotImplementedError(f"{flat.name} assigns to a variable, which a graph cannot do")
    native, constants = read_module(module, flat.name, arguments, flat.convention.text())
    return native, weights | constants
