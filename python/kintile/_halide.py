"""Loads Halide ahead of the bindings: no run path can tell which site-packages it lies in."""

import ctypes

from _kintile_loader import halide_library

ctypes.CDLL(str(halide_library()))
