"""Modules that are emitted for a GPU, called on NumPy's arrays."""

import importlib.util
import shutil
import tempfile
import weakref
from pathlib import Path

import kintile as kt
import ml_dtypes
import numpy as np
import torch

HAS_CARD = torch.cuda.is_available()
DEVICE = "cuda" if HAS_CARD else "cpu"
NARROW = "bfloat16", "float8_e4m3fn", "float8_e5m2"


def imported(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def to_tensor(array):
    """With the array's strides, unless one is negative."""
    array = np.asarray(array)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    if array.dtype.name in NARROW:
        tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(
            getattr(torch, array.dtype.name)
        )
    else:
        tensor = torch.from_numpy(array)
    placed = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=DEVICE)
    return placed.copy_(tensor)


def to_array(tensor):
    if (name := str(tensor.dtype).removeprefix("torch.")) in NARROW:
        bits = torch.int16 if tensor.itemsize == 2 else torch.int8
        return tensor.cpu().view(bits).numpy().view(getattr(ml_dtypes, name))
    return tensor.cpu().numpy()


class Emitted:
    def __init__(self, algorithm, schedule="default", sizes=None, dtype="f32", machine="h100"):
        # Triton reads a kernel's source from its file.
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder)
        kt.emit(algorithm, machine, schedule, sizes, dtype, folder=folder, target="triton")
        (self.path,) = Path(folder).glob("*.py")
        self.text = self.path.read_text()
        self.module = imported(self.path)

    def __call__(self, *arrays, **params):
        """A list of the results. Memory starts as NaN, so that an element left unwritten shows."""
        before = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(True)
        try:
            with np.errstate(all="ignore"):
                found = self.module.run(*map(to_tensor, arrays), **params)
        finally:
            torch.use_deterministic_algorithms(before)
        return [to_array(x) for x in (found if isinstance(found, tuple) else [found])]
