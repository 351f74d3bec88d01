"""Calls that take as long as the hardware must for a case's FLOPs or bytes."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch

Limits = dict[str, Callable[[], object]]


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(__file__).parents[1] / "build/bench/libkintile_limits.so"))


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def fma_peak(flops: float) -> Limits:
    return {"FMA peak": partial(library().multiply_add, ctypes.c_double(flops))}


def dot_peak(flops: float) -> Limits:
    """Of bf16 dot products in vectors, where there are any. Those of int8 do twice as much."""
    call = getattr(library(), "dot_products", None)
    return {"dot peak": partial(call, ctypes.c_double(flops))} if call else {}


def copying(tensor: torch.Tensor) -> Limits:
    target = torch.zeros_like(tensor)
    size = ctypes.c_int64(tensor.nbytes)
    return {"a copy": lambda: library().copy_bytes(address(target), address(tensor), size)}


def roofline(flops: float, *tensors: torch.Tensor) -> Limits:
    """The slower of the two is the limit."""

    def read() -> None:
        for tensor in tensors:
            library().read_bytes(address(tensor), ctypes.c_int64(tensor.nbytes))

    return {**fma_peak(flops), "a read": read}
