"""Walks a module's functions and control flow, and applies a rule to every other operation."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from kintile import _core as kt
from kintile._graphs.calls import MOST_CONSTANT_ELEMENTS
from kintile._recipes import OFFERED_TO_XLA, XLA_TARGET

# These fill the table of rules.
from kintile._stablehlo import elementwise, indexing, products, reductions, shapes  # noqa: F401
from kintile._stablehlo.rules import RULES, Site, type_of
from kintile._stablehlo.values import STORED_TYPES, Steps, Value, row_major

# A loop whose counter is known is unrolled, so that its layers fuse and are planned as usual.
MOST_UNROLLED_TRIPS = 128
DEEPEST_CALL = 64

NARROW_FLOATS = {
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}
# Names under which XLA wraps what a rule translates.
ALIASES = {"mhlo.erf": "chlo.erf", "mhlo.topk": "chlo.top_k", "mhlo.tan": "stablehlo.tan"}

Scope = MutableMapping[Any, Any]


def elements_of(attribute: Any, kind: str) -> np.ndarray:
    if kind not in NARROW_FLOATS:
        return np.array(attribute).astype(STORED_TYPES[kind].replace("f", "float"), copy=False)
    # The bindings give no array of these types, so StableHLO's own interpreter widens them.
    source = attribute.type
    wide = ir.RankedTensorType.get(source.shape, ir.F32Type.get())
    widen = f"%y = stablehlo.convert %x : ({source}) -> {wide}\nreturn %y : {wide}"
    module = ir.Module.parse(f"func.func @main(%x: {source}) -> {wide} {{ {widen} }}")
    return np.array(stablehlo.eval_module(module, [attribute])[0]).astype(NARROW_FLOATS[kind])


def operations_in(region: Any) -> Iterator[Any]:
    for block in region.blocks:
        for view in block.operations:
            yield view.operation
            for inner in view.operation.regions:
                yield from operations_in(inner)


class Reader:
    def __init__(self, functions: dict[str, Any], steps: Steps, depth: int = 0) -> None:
        self.functions, self.steps, self.depth = functions, steps, depth
        self.weights: dict[str, np.ndarray] = {}
        self.has_weights = depth == 0
        self.constants: dict[Any, Value] = {}
        self.made_real: dict[int, tuple[Value, Value]] = {}

    def real(self, value: Any) -> Any:
        if not isinstance(value, Value) or not value.patches:
            return value
        if id(value) not in self.made_real:
            self.made_real[id(value)] = value, self.steps.real(value)
        return self.made_real[id(value)][1]

    def run(self, region: Any, arguments: Sequence[Any], outer: Scope) -> list[Any]:
        if self.depth > DEEPEST_CALL:
            raise ValueError(f"calls are nested deeper than the limit of {DEEPEST_CALL}")
        if len(region.blocks) != 1:
            raise NotImplementedError("a function with no body, or with branches, is not supported")
        block = region.blocks[0]
        scope = ChainMap(dict(zip(block.arguments, arguments, strict=True)), outer)
        *ops, last = (view.operation for view in block.operations)
        self.depth += 1
        for op in ops:
            results = self.apply(op, [scope[operand] for operand in op.operands], scope)
            scope.update(zip(op.results, results, strict=True))
        self.depth -= 1
        return [scope[operand] for operand in last.operands]

    def call(self, op: Any, key: str, operands: Sequence[Any]) -> list[Any]:
        return self.run(self.functions[op.attributes[key].value].regions[0], operands, {})

    def apply(self, op: Any, operands: list[Any], scope: Scope) -> Sequence[Any]:
        name = op.name
        match name:
            case "func.call":
                return self.call(op, "callee", operands)
            case "stablehlo.constant":
                return [self.constant(op)]
            case "stablehlo.tuple":
                return [tuple(operands)]
            case "stablehlo.get_tuple_element":
                return [operands[0][op.attributes["index"].value]]
            case "stablehlo.while":
                return self.loop(op, operands, scope)
            case "stablehlo.if" | "stablehlo.case":
                return self.branch(op, operands[0], scope)
            case "stablehlo.composite":
                name = op.attributes["name"].value
                if not name.startswith("chlo.") or name not in RULES:
                    return self.call(op, "decomposition", operands)
            case "stablehlo.custom_call":
                target = op.attributes["call_target_name"].value
                if target.startswith("check.") or target == "Sharding":
                    return operands[: len(op.results)]
                if target == XLA_TARGET:
                    return self.kernel(op, operands)
                name = ALIASES.get(target, f"{name} @{target}")
        if name not in RULES:
            raise NotImplementedError(f"{name} is not supported")
        # These two see through writes into their first operand that are put off.
        skipped = name in ("stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice")
        operands[skipped:] = map(self.real, operands[skipped:])
        site = Site(op, self.steps, operands, lambda region, given: self.run(region, given, scope))
        results = RULES[name](site)
        return [results] if isinstance(results, Value) else results

    def constant(self, op: Any) -> Value:
        kind, shape = type_of(op.results[0].type, op.name)
        attribute = op.attributes["value"]
        if not isinstance(attribute, ir.DenseElementsAttr):
            raise NotImplementedError(f"{op.name} is not supported without its elements")
        if 0 in shape or attribute.is_splat:
            splat: Any = 0 not in shape and attribute.get_splat_value()
            number = splat.value if 0 not in shape else 0
            return Value.filled(kind, bool(number) if kind == "i1" else number, shape)
        if attribute not in self.constants:
            array, builder = elements_of(attribute, kind), self.steps.builder
            name = f"constant{len(self.constants)}"
            if array.size > MOST_CONSTANT_ELEMENTS and self.has_weights:
                self.weights[name] = array
                buffer = builder.weight(name, STORED_TYPES[kind], shape)
            else:
                buffer = builder.constant(name, array)
            self.constants[attribute] = Value(kind, shape, row_major(shape), buffer)
        return self.constants[attribute]

    def kernel(self, op: Any, operands: list[Value]) -> list[Value]:
        """One of Kintile's own, which the function calls through XLA."""
        key = op.attributes["mhlo.backend_config"]["key"].value
        if key not in OFFERED_TO_XLA:
            raise ValueError("the program calls a kernel that this process has not compiled")
        algorithm = OFFERED_TO_XLA[key]
        count = len(algorithm.inputs)
        if any(param.buffer is not None for param in operands[count:]):
            raise NotImplementedError(f"a param of {algorithm.name} is data; make it an Input")
        names = [name for name, _ in kt.params_of(algorithm)]
        results = [self.steps.new(*type_of(result.type, algorithm.name)) for result in op.results]
        self.steps.builder.kernel(
            algorithm,
            [self.steps.stored(operand).view() for operand in operands[:count]],
            [result.view() for result in results],
            {name: param.number for name, param in zip(names, operands[count:], strict=True)},
        )
        return results

    def branch(self, op: Any, index: Value, scope: Scope) -> list[Any]:
        """No branch has an effect, so on data they all run, and one's results are kept."""
        regions = list(op.regions)
        if op.name == "stablehlo.if":
            index = self.steps.map("if", lambda is_true: kt.select(is_true, 0, 1), "i32", index)
        if index.buffer is None:
            return self.run(
                regions[index.number if 0 <= index.number < len(regions) else -1], [], scope
            )
        if any(
            inner.name == "stablehlo.while" for part in regions for inner in operations_in(part)
        ):
            raise NotImplementedError(f"{op.name} on data is not supported around a loop")
        results = self.run(regions[-1], [], scope)
        for at, region in enumerate(regions[:-1]):
            is_taken = self.steps.map("case", lambda x, at=at: x == at, "i1", index)
            results = [
                self.steps.map(
                    "case", kt.select, own.kind, is_taken, self.real(own), self.real(other)
                )
                for own, other in zip(self.run(region, [], scope), results, strict=True)
            ]
        return results

    def loop(self, op: Any, values: list[Any], scope: Scope) -> list[Any]:
        test, body = op.regions
        for _ in range(MOST_UNROLLED_TRIPS + 1 if not self.is_long(op, values, scope) else 0):
            (goes_on,) = self.run(test, values, scope)
            if goes_on.buffer is not None:
                break
            if not goes_on.number:
                return values
            values = self.run(body, values, scope)
        return self.loop_on_data(op, values, scope)

    def is_long(self, op: Any, values: list[Any], scope: Scope) -> bool:
        """True for a counter that is tested against a far limit, as in a scan over time."""
        block = op.regions[0].blocks[0]
        *ops, _ = (view.operation for view in block.operations)
        if not ops or ops[-1].name != "stablehlo.compare":
            return False
        known = ChainMap(dict(zip(block.arguments, values, strict=True)), scope)
        known.update(
            (x.results[0], self.constant(x)) for x in ops if x.name == "stablehlo.constant"
        )
        numbers = [getattr(known.get(side), "number", None) for side in ops[-1].operands]
        return None not in numbers and abs(numbers[0] - numbers[1]) > MOST_UNROLLED_TRIPS  # type: ignore[operator]

    def loop_on_data(self, op: Any, values: list[Any], scope: Scope) -> list[Any]:
        """What the body leaves alone, and what it uses from outside, are only inputs."""
        if not all(isinstance(value, Value) for value in values):
            raise NotImplementedError(f"{op.name} is not supported over tuples")
        block = op.regions[1].blocks[0]
        ends = zip(block.arguments, block.operations[-1].operands, strict=True)
        changed = [at for at, (before, after) in enumerate(ends) if before != after]
        used = (x for part in op.regions for inner in operations_in(part) for x in inner.operands)
        known: dict[Any, Value] = dict(enumerate(values)) | {
            x: scope[x] for x in used if x in scope
        }
        known = {key: self.real(value) for key, value in known.items()}
        keys = [
            *changed,
            *(
                k
                for k, v in known.items()
                if v.buffer is not None and not (isinstance(k, int) and k in changed)
            ),
        ]
        parts = []
        for region, name, kept in (op.regions[0], "test", [0]), (op.regions[1], "body", changed):
            steps, own = Steps(name), dict(known)
            for at, key in enumerate(keys):
                kind, shape = known[key].kind, known[key].shape
                buffer = steps.builder.input(f"x{at}", STORED_TYPES[kind], shape)
                own[key] = Value(kind, shape, row_major(shape), buffer)
            arguments = [own.pop(at) for at in range(len(values))]
            results = Reader(self.functions, steps, self.depth).run(region, arguments, own)
            parts.append(
                steps.builder.finish([steps.stored(results[at]).view() for at in kept], "null")
            )
        outputs = {at: self.steps.new(values[at].kind, values[at].shape) for at in changed}
        inputs = [self.steps.stored(known[key]).view() for key in keys]
        self.steps.builder.loop(parts[0], parts[1], inputs, [x.view() for x in outputs.values()])
        return [outputs.get(at, value) for at, value in enumerate(values)]
