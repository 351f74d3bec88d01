"""Finds Kintile's libraries, wherever pip has put them and Halide's wheel.

It stands outside the package, so that the `autotune` program starts without importing that.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path

_PACKAGE = Path(__file__).with_name("kintile")


def halide_library() -> Path | None:
    """The copy that the package carries where Halide has no wheel, or else that wheel's."""
    found = list(_PACKAGE.glob("lib/libHalide.so*"))
    if wheel := importlib.util.find_spec("halide"):
        for folder in wheel.submodule_search_locations or []:
            found += Path(folder).glob("lib64/libHalide.so")
    return found[0] if found else None


def autotune() -> None:
    """Replaces this process with the program."""
    if library := halide_library():
        folders = [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    os.environ.setdefault("KINTILE_PYTHON", sys.executable)
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(_PACKAGE / "bin/autotune", ["autotune", *sys.argv[1:]])
