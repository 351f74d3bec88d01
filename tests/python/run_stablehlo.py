"""Runs OpenXLA's test programs for StableHLO, and compares each result with its @expected."""

import argparse
import collections
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import kintile as kt
import numpy as np
from jaxlib.mlir import ir
from kintile._stablehlo.modules import parsed
from kintile._stablehlo.reader import elements_of

# Of an element's own size plus a tenth of the largest: four units in the last place of the narrow
# types, and a little more than the error of a long formula in f32.
TOLERANCES = {"float32": 2e-5, "bfloat16": 2**-6, "float16": 2**-9}


def expected_of(path):
    module = parsed(path.read_bytes(), str(path))
    with module.context, ir.Location.unknown():
        (function,) = (f for f in module.body.operations if f.name.value == "expected")
        results = function.body.blocks[0].operations[-1].operands
        return [elements_of(x.owner.attributes["value"], str(x.type.element_type)) for x in results]


def is_close(found, wanted):
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return False
    tolerance = TOLERANCES.get(wanted.dtype.name)
    if tolerance is None:
        return np.array_equal(found, wanted)
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(found, wanted, tolerance, tolerance * largest / 10, equal_nan=True)


def verdict_of(path, machine):
    try:
        found = kt.compile(kt.Graph.load(path), machine)()
    except NotImplementedError as refusal:
        return "refused", str(refusal)
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"
    pairs = zip(found if isinstance(found, tuple) else [found], expected_of(path), strict=True)
    return ("right" if all(is_close(*pair) for pair in pairs) else "wrong"), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="stablehlo/testdata of openxla/stablehlo")
    parser.add_argument("--machine", default="host")
    parser.add_argument("--only", default="", help="a regular expression for the files' names")
    options = parser.parse_args()
    paths = [p for p in sorted(options.folder.rglob("*.mlir")) if re.search(options.only, p.name)]
    if not paths:
        parser.error(f"{options.folder} has no such .mlir file")
    counts = collections.Counter()
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        verdicts = pool.map(partial(verdict_of, machine=options.machine), paths, chunksize=8)
        for path, (verdict, cause) in zip(paths, verdicts, strict=True):
            counts[verdict] += 1
            if verdict != "right":
                print(f"{verdict:8}{path.name}  {cause[:300]}", flush=True)
    print(", ".join(f"{counts[key]} {key}" for key in ("right", "refused", "wrong", "error")))
    sys.exit(bool(counts["wrong"] or counts["error"]))


if __name__ == "__main__":
    main()
