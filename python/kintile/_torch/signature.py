"""The shapes and types of a kernel's outputs, also where sizes are symbols."""

import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kintile import _core

TYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "int32": torch.int32,
    "int64": torch.int64,
    "bool": torch.bool,
}
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}
# The 8-bit floats only store, so these are the types that an input may leave open.
FLOAT_TYPES = torch.float32, torch.bfloat16, torch.float16

# Kernels run on the first two, and only work out shapes on the last.
DEVICE_TYPES = "cpu", "cuda", "meta"

SIZE_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b != 0 else 0,
    "%": lambda a, b: a % b if b != 0 else 0,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
    "~": torch.sym_not,
    "neg": operator.neg,
    "abs": abs,
    "minimum": torch.sym_min,
    "maximum": torch.sym_max,
    "select": lambda condition, a, b: a if condition else b,
}


def size_of(formula: Any, sizes: dict[str, Any]) -> Any:
    if not isinstance(formula, list):
        return formula
    if formula[0] == "size":
        return sizes[formula[1]]
    if formula[0] == "cast":
        return size_of(formula[2], sizes)
    return SIZE_OPERATIONS[formula[0]](*(size_of(operand, sizes) for operand in formula[1:]))


def device_of(name: str, inputs: Sequence[torch.Tensor]) -> torch.device:
    """As in PyTorch, a scalar on the CPU goes with tensors on any device."""
    devices = {tensor.device for tensor in inputs if tensor.dim() > 0 or not tensor.is_cpu}
    if len(devices) > 1:
        raise TypeError(
            f"{name}: the inputs are on {' and '.join(sorted(map(str, devices)))}; "
            "each must be a dense tensor on the CPU, or else all on one other device"
        )
    return devices.pop() if devices else torch.device("cpu")


class Signature:
    def __init__(self, algorithm: _core.Algorithm) -> None:
        self.algorithm = algorithm
        self.file = json.loads(_core.algorithm_json(algorithm))
        # "f64" stands for the type of the float inputs.
        self.output_types = _core.output_types(algorithm)
        self.float_outputs = [at for at, name in enumerate(self.output_types) if "f" in name]

    def check_ranks(self, shapes: Sequence[Sequence[Any]]) -> None:
        name, inputs = self.file["name"], self.file["inputs"]
        if len(shapes) != len(inputs):
            raise TypeError(f"{name} takes {len(inputs)} inputs, but was given {len(shapes)}")
        for declared, shape in zip(inputs, shapes, strict=True):
            if len(shape) != len(declared["dims"]):
                raise ValueError(
                    f"{name}: input '{declared['name']}' has dims {declared['dims']}, "
                    f"but its tensor has shape {list(shape)}"
                )

    def sizes(self, shapes: Sequence[Sequence[Any]]) -> dict[str, Any]:
        self.check_ranks(shapes)
        name = self.file["name"]
        sizes: dict[str, Any] = {}
        for declared, shape in zip(self.file["inputs"], shapes, strict=True):
            for dim, size in zip(declared["dims"], shape, strict=True):
                if sizes.setdefault(dim, size) != size:
                    raise ValueError(f"{name}: dim '{dim}' is both {sizes[dim]} and {size}")
        for dim in self.file["dims"]:
            if dim["name"] not in sizes:
                sizes[dim["name"]] = size_of(dim["size"], sizes)
        return sizes

    def float_type(self, dtypes: Sequence[torch.dtype]) -> torch.dtype:
        floats = [
            (declared, dtype)
            for declared, dtype in zip(self.file["inputs"], dtypes, strict=True)
            if dtype in FLOAT_TYPES
        ]
        shared = [dtype for declared, dtype in floats if "dtype" not in declared]
        all_types = {dtype for _, dtype in floats}
        return shared[0] if shared else all_types.pop() if len(all_types) == 1 else torch.float32

    def empty_outputs(
        self, inputs: Sequence[torch.Tensor], params: Sequence[str]
    ) -> list[torch.Tensor]:
        """Raises what a call on data would, but for rules on sizes that are symbols."""
        device = device_of(self.algorithm.name, inputs)
        dtypes = [tensor.dtype for tensor in inputs]
        _core.check_types(self.algorithm, dtypes, dict.fromkeys(params, 0.0))
        shapes = [tensor.shape for tensor in inputs]
        if all(isinstance(size, int) for shape in shapes for size in shape):
            sizes = _core.sizes_of_shapes(self.algorithm, shapes)
        else:
            sizes = self.sizes(shapes)
        like = next(tensor for tensor in inputs if tensor.device == device)
        floats = self.float_type(dtypes)
        return [
            like.new_empty([sizes[dim.name] for dim in func.dims], dtype=TYPES.get(name, floats))
            for func, name in zip(self.algorithm.outputs, self.output_types, strict=True)
        ]
