"""Calls TT-Lang modules with no device, so that they are compiled. See scripts/compile-ttlang."""

import contextlib
import importlib.util
import inspect
import io
import os
import sys
from pathlib import Path

import torch
import ttnn


def compile_module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Any values serve, and the module knows its own shapes and params.
    module._checked = lambda tensor, name, shape, dtype: torch.zeros(shape, dtype=dtype)
    module._params = lambda given, defaults: [module._scalar(0.5) for _ in defaults]
    function = getattr(module, path.stem)
    listing = io.StringIO()
    with contextlib.redirect_stdout(listing):
        function(*[None] * (len(inspect.signature(function).parameters) - 2))
    if "Compiled kernel ready" not in listing.getvalue():
        raise RuntimeError("no kernel was compiled")


if __name__ == "__main__":
    ttnn.open_device = ttnn.close_device = lambda *args, **options: None
    on_device = ttnn.from_torch
    ttnn.from_torch = lambda *args, memory_config, **options: on_device(*args, **options)
    failures = 0
    for name in sys.argv[1:]:
        try:
            compile_module(Path(name))
        except Exception as error:
            failures += 1
            print(f"{name}: {error}", flush=True)
    print(f"{len(sys.argv) - 1 - failures} of {len(sys.argv) - 1} modules compile", flush=True)
    # At a normal exit, ttnn lists hundreds of objects that it has leaked.
    os._exit(1 if failures else 0)
