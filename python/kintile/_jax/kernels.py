"""Any kernel as a JAX function, through XLA's foreign function interface."""

import ctypes
import hashlib
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from kintile import _core
from kintile._recipes import OFFERED_TO_XLA, XLA_TARGET, derived_key, recipe_of

# The inputs and the params, by name, to the outputs.
Function = Callable[[list[Any], dict[str, Any]], list[Any]]


@cache
def register_handler() -> ctypes.CDLL:
    source = Path(__file__).with_name("handler.c")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/handler.so"
        command = ["cc", "-O2", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), str(source)]
        try:
            subprocess.run([*command, "-o", path], check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", error)
            raise RuntimeError(
                f"calling a kernel from JAX needs a C compiler, cc: {cause}"
            ) from None
        library = ctypes.CDLL(path)
    ctypes.c_void_p.in_dll(library, "kintile_call").value = _core.xla_entry()
    jax.ffi.register_ffi_target(XLA_TARGET, jax.ffi.pycapsule(library.kintile_handler), "cpu")
    return library


@cache
def number_of(key: str) -> int:
    """From the kernel's contents, so that a program which XLA has cached stays right."""
    register_handler()
    recipe = recipe_of(key)
    if recipe.machine is not None and _core.runs_in_triton(recipe.machine):
        raise TypeError(f"{recipe.algorithm.name}: on a GPU each input must be a PyTorch tensor")
    number = int.from_bytes(hashlib.sha256(key.encode()).digest()[:7])
    _core.offer_to_xla(number, _core.compile(recipe.algorithm, recipe.machine, recipe.schedule))
    OFFERED_TO_XLA[number] = recipe.algorithm
    return number


def launch(key: str, inputs: list[Any], params: dict[str, Any]) -> list[Any]:
    """JAX has no int64 unless it is asked to, so its int32 stands for that on both sides."""
    algorithm, widest = recipe_of(key).algorithm, jax.dtypes.canonicalize_dtype(np.int64)
    declared = dict(enumerate(_core.input_types(algorithm)))
    with jax.enable_x64(True):
        given = [
            x.astype(np.int64) if declared.get(at) == "int64" and x.dtype == np.int32 else x
            for at, x in enumerate(inputs)
        ]
        outputs = _core.outputs_of_call(algorithm, [(x.dtype, x.shape) for x in given])
        types = [jax.ShapeDtypeStruct(shape, jnp.dtype(name)) for name, shape in outputs]
        numbers = [params[name] for name, _ in _core.params_of(algorithm)]
        results = jax.ffi.ffi_call(XLA_TARGET, types)(
            *given, *numbers, key=np.int64(number_of(key))
        )
        return [y.astype(widest) if y.dtype == np.int64 else y for y in results]


@cache
def batchable(key: str) -> Function:
    function = jax.custom_batching.custom_vmap(lambda inputs, params: launch(key, inputs, params))

    @function.def_vmap
    def with_batch(size: int, is_batched: Any, inputs: list[Any], params: dict[str, Any]) -> Any:
        if any(is_batched[1].values()):
            raise TypeError("vmap cannot map a kernel's param; make it an Input")
        batches = [
            x if has_batch else jnp.broadcast_to(x, (size, *x.shape))
            for x, has_batch in zip(inputs, is_batched[0], strict=True)
        ]
        results = batchable(derived_key(key, "batched"))(batches, params)
        return results, [True] * len(results)

    return function


@cache
def differentiable(key: str) -> Function:
    """The gradient's kernels are differentiable in the same way, so any order works.

    JAX keeps one structure of residuals for all uses of a traced call. So the forward pass always
    saves what every gradient needs, and which ones are wanted travels as an empty array's shape.
    """
    algorithm = recipe_of(key).algorithm
    count = len(algorithm.outputs)
    sources = [at for at, name in enumerate(_core.input_types(algorithm)) if "f" in (name or "f")]
    floats = [at for at, name in enumerate(_core.output_types(algorithm)) if "f" in name]
    function = jax.custom_vjp(lambda inputs, params: batchable(key)(inputs, params))

    def forward(marked: list[Any], marked_params: dict[str, Any]) -> Any:
        for name, param in marked_params.items():
            if param.perturbed:
                raise TypeError(
                    f"{name} is a param, and a param has no derivative; make it an Input"
                )
        inputs = [x.value for x in marked]
        params = {name: param.value for name, param in marked_params.items()}
        is_split = sources and floats
        first = differentiable(derived_key(key, "forward", sources)) if is_split else batchable(key)
        results = first(inputs, params)
        marks = jnp.zeros((0, *(1 + marked[at].perturbed for at in sources)))
        return results[:count], (inputs, params, results[count:], marks)

    def backward(kept: Any, cotangents: list[Any]) -> Any:
        inputs, params, saved, marks = kept
        places = [place for place, mark in enumerate(marks.shape[1:]) if mark == 2]
        wanted = [sources[place] for place in places]
        used = [at for at in floats if not isinstance(cotangents[at], SymbolicZero)]
        arguments = [*inputs, *(cotangents[at] for at in used)]
        found: list[Any] = [None] * len(wanted)
        if wanted and used and used == floats:
            some = derived_key(derived_key(key, "backward", sources), "outputs", places)
            found = differentiable(some)([*arguments, *saved], params)
        elif wanted and used:
            # Zeros for an unused output would give NaN wherever its derivative is infinite.
            some = derived_key(derived_key(key, "outputs", used), "whole", wanted)
            found = differentiable(some)(arguments, params)
        gradients = dict(zip(wanted, found, strict=True))
        return [gradients.get(at) for at in range(len(inputs))], None

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


@cache
def compiled(key: str) -> Function:
    function: Function = jax.jit(differentiable(key))
    return function


def call(key: str, inputs: Sequence[Any], params: Mapping[str, Any], out: Any = None) -> Any:
    """One array, or a tuple."""
    algorithm = recipe_of(key).algorithm
    if out is not None:
        raise TypeError(f"{algorithm.name}: JAX's arrays never change, so it takes no out")
    values = dict(_core.params_of(algorithm))
    if unknown := params.keys() - values.keys():
        raise TypeError(
            f"{algorithm.name} has no param '{min(unknown)}'; "
            f"its params are: {', '.join(values) or 'none'}"
        )
    for name, value in (values := values | dict(params)).items():
        if value is None:
            raise TypeError(f"{algorithm.name} needs a value for param '{name}'")
    numbers = {name: jnp.asarray(value, np.float32) for name, value in values.items()}
    results = compiled(key)(list(inputs), numbers)
    return results[0] if len(results) == 1 else tuple(results)
