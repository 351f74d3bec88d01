"""Tells the core where Halide is: no run path can tell which site-packages it lies in."""

import os

from _kintile_loader import halide_library

from kintile import _core

if library := halide_library():
    _core.set_halide_path(os.fsencode(library))
