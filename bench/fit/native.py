"""Loads models.cpp, which scripts/fit-model builds."""

import importlib
import sys
from pathlib import Path
from typing import Any

import kintile  # noqa: F401  (it defines the Report type that the module takes)

sys.path.append(str(Path(__file__).parents[2] / "build/bench/fit"))
models: Any = importlib.import_module("kintile_models")
