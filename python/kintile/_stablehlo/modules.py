"""From a StableHLO module, or a file that holds one, to a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from kintile import _core
from kintile._stablehlo.reader import Reader, operations_in
from kintile._stablehlo.rules import RULES, type_of
from kintile._stablehlo.values import STORED_TYPES, WIDENED_TYPES, Steps, Value, row_major

MOST_FILE_BYTES = 1 << 30


@dataclass(frozen=True)
class Argument:
    name: str
    is_weight: bool = False
    stays: bool = False
    """Of an input: a mesh may keep it in SRAM, as it does a weight."""


def parsed(source: bytes | str, origin: str) -> Any:
    """Takes text, bytecode, or the portable form that `jax.export` stores."""
    context = mlir.make_ir_context()
    try:
        module = ir.Module.parse(source, context)
        if any(op.name.startswith("vhlo.") for op in operations_in(module.operation.regions[0])):
            module = stablehlo.deserialize_portable_artifact(context, source)
    except (ir.MLIRError, ValueError) as error:
        cause = " ".join(str(error).split())[:400]
        raise ValueError(f"{origin} is not valid StableHLO: {cause}") from None
    return module


def expand_special_functions(module: Any) -> None:
    """StableHLO's own pass writes CHLO's functions, such as lgamma, in plain operations."""
    ops = operations_in(module.operation.regions[0])
    if any(op.name.startswith("chlo.") and op.name not in RULES for op in ops):
        stablehlo.register_stablehlo_passes()
        pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
        passmanager.PassManager.parse(pipeline).run(module.operation)


def stored_type(kind: str, place: str) -> str:
    if kind in WIDENED_TYPES:
        raise NotImplementedError(f"{place} has elements of {kind}, which Kintile's arrays lack")
    return STORED_TYPES[kind]


def flattened(values: Sequence[Any]) -> list[Value]:
    return [x for value in values for x in (flattened(value) if type(value) is tuple else [value])]


def read_module(
    module: Any, name: str, arguments: Sequence[Argument] | None = None, convention: str = "null"
) -> tuple[_core.Graph, dict[str, Any]]:
    """Also gives the large constants, which are the graph's weights."""
    with module.context, ir.Location.unknown():
        expand_special_functions(module)
        ops = (view.operation for view in module.body.operations)
        functions = {op.attributes["sym_name"].value: op for op in ops if op.name == "func.func"}
        if "main" not in functions or not functions["main"].regions[0].blocks:
            raise ValueError(f"{name} has no function main")
        main, steps = functions["main"].regions[0], Steps(name)
        taken = list(main.blocks[0].arguments)
        arguments = arguments or [Argument(f"arg{at}") for at in range(len(taken))]
        if len(arguments) != len(taken):
            raise NotImplementedError(f"{name} has effects or hidden arguments")
        values = []
        for own, argument in zip(taken, arguments, strict=True):
            kind, shape = type_of(own.type, argument.name)
            add = steps.builder.weight if argument.is_weight else steps.builder.input
            buffer = add(argument.name, stored_type(kind, argument.name), shape, argument.stays)
            values.append(Value(kind, shape, row_major(shape), buffer))
        reader = Reader(functions, steps)
        results = flattened(reader.run(main, values, {}))
        for result in results:
            stored_type(result.kind, "a result")
        views = [steps.stored(reader.real(result)).view() for result in results]
        return steps.builder.finish(views, convention), reader.weights


def read_file(path: Path) -> tuple[_core.Graph, dict[str, Any]]:
    if path.stat().st_size > MOST_FILE_BYTES:
        raise ValueError(f"{path} is past the limit of 1 GB")
    source = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    return read_module(parsed(source, str(path)), path.stem[:60] or "graph")
