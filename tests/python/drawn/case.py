"""A drawn program as text, so that what runs is exactly what a failure prints."""

import re
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

GAIN = 0.75
VALUES = {
    "real": "rng.uniform(-1, 1, {shape}).astype({dtype})",
    "tied": "(rng.integers(-2, 3, {shape}) / 2).astype({dtype})",
    "bool": "(rng.random({shape}) < 0.7)",
    "int32": "rng.integers({low}, {high}, {shape}, 'int32')",
    "int64": "rng.integers({low}, {high}, {shape})",
    "int8": "rng.integers(-128, 128, {shape}, 'int8')",
    "uint8": "rng.integers(0, 256, {shape}, 'uint8')",
    "runs": "np.sort(rng.integers(0, 4, {shape}, 'int32'))",
}
LAYOUTS = {
    "rows": "{}",
    "columns": "np.array({}, order='F')",
    "reversed": "np.flip({})",
    "sparse": "np.repeat({}, 2, -1)[..., ::2]",
}


@dataclass(frozen=True)
class Input:
    dims: tuple
    kind: str = "real"
    layout: str = "rows"
    # An integer indexes this dim, and may lie `margin` outside it.
    into: str = ""
    margin: int = 0

    @property
    def is_float(self):
        return self.kind in ("real", "tied")

    @property
    def dtype(self):
        return "int32" if self.kind == "runs" else self.kind


@dataclass(frozen=True)
class Func:
    dims: tuple
    formula: str


def subscript(name, indices):
    return f"{name}[{', '.join(indices) or '()'}]"


def names_in(text):
    return set(re.findall(r"(?<![\w.])[a-z]\w*", text))


@dataclass(frozen=True)
class Case:
    sizes: dict  # A number, or a formula of earlier dims' sizes.
    inputs: dict
    funcs: dict
    outputs: tuple
    # "values"; "gradient", by `kt.grad`; or "autograd", whose forward pass saves some Funcs.
    mode: str = "values"
    machine: str = "kt.Machine('host', (1, 1))"
    calls: tuple = field(default=())
    dtype: str = "np.float32"
    # If not None it runs as exported C, Triton or TT-Lang, made for these sizes if they are valid.
    exported_for: dict | None = None

    @property
    def is_for_tensix(self):
        return self.exported_for is not None and "wormhole" in self.machine

    def size(self, dim):
        given = self.sizes[dim]
        if isinstance(given, int):
            return given
        dims = {name: SimpleNamespace(size=self.size(name)) for name in names_in(given)}
        return eval(given, dims)

    def shape(self, dims):
        return tuple(self.size(dim) for dim in dims)

    def pruned(self):
        """Without what no output needs."""
        used = set(self.outputs)
        for name, func in reversed(self.funcs.items()):
            if name in used:
                used |= names_in(func.formula) | set(func.dims)
        for name, tensor in self.inputs.items():
            if name in used:
                used |= {*tensor.dims, tensor.into}
        for name, size in reversed(self.sizes.items()):
            if name in used:
                used |= names_in(str(size))
        parts = {part: getattr(self, part).items() for part in ("sizes", "inputs", "funcs")}
        return replace(
            self,
            **{part: {k: v for k, v in items if k in used} for part, items in parts.items()},
        )

    def call_sizes(self):
        """Of the dims that take their sizes from the arrays."""
        return {
            dim: size
            for dim, size in self.sizes.items()
            if isinstance(size, int) and any(dim in tensor.dims for tensor in self.inputs.values())
        }

    def array_source(self, tensor):
        values = VALUES[tensor.kind].format(
            shape=self.shape(tensor.dims),
            dtype=self.dtype,
            low=-tensor.margin,
            high=tensor.into and self.size(tensor.into) + tensor.margin,
        )
        return LAYOUTS[tensor.layout].format(values) if tensor.dims else f"np.asarray({values})"

    def algorithm_source(self):
        lines = ["import kintile as kt, numpy as np, ml_dtypes", ""]
        for dim, size in self.sizes.items():
            derived = "" if dim in self.call_sizes() else f", size={size}"
            lines.append(f"{dim} = kt.Dim({dim!r}{derived})")
        if any("gain" in func.formula for func in self.funcs.values()):
            lines.append(f"gain = kt.Param('gain', default={GAIN})")
        for name, tensor in self.inputs.items():
            dtype = [] if tensor.is_float else [f"dtype={tensor.dtype!r}"]
            lines.append(f"{name} = kt.Input({', '.join([repr(name), *tensor.dims, *dtype])})")
        for name, func in self.funcs.items():
            lines += [
                f"{name} = kt.Func({name!r})",
                f"{subscript(name, func.dims)} = {func.formula}",
            ]
        lines.append(
            f"algorithm = kt.Algorithm('drawn', [{', '.join(self.inputs)}], "
            f"[{', '.join(self.outputs)}])"
        )
        if self.mode == "gradient":
            lines.append("algorithm = kt.grad(algorithm)")
        return "\n".join(lines)

    def source(self):
        """A script that defines `algorithm`, `arrays`, `machine` and `schedule`."""
        tensors = list(self.inputs.values())
        if self.mode != "values":
            tensors += [Input(self.funcs[name].dims) for name in self.outputs]
        return "\n".join(
            [
                self.algorithm_source(),
                "rng = np.random.default_rng(0)",
                "arrays = [",
                *(f"    {self.array_source(tensor)}," for tensor in tensors),
                "]",
                f"machine = {self.machine}",
                f"schedule = {'.'.join(['kt.Schedule(algorithm)', *self.calls])}",
            ]
        )

    def build(self):
        names = {}
        exec(self.source(), names)
        return SimpleNamespace(**names)
