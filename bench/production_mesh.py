"""Tunes the production kernels for an emulated mesh, and gives their distance from the bound.

Usage: production_mesh.py [ROW...]
"""

import sys

import kintile as kt
import production_formulas as formulas

ROWS = {
    "paged": (
        formulas.paged_decoding(),
        {"b": 8, "g": 8, "r": 4, "p": 256, "s": 16, "n": 2048, "d": 128, "e": 128},
    ),
    "packed": (formulas.packed_documents(), {"h": 8, "i": 4096, "j": 4096, "d": 128, "e": 128}),
    "int4": (formulas.int4_matmul(), {"i": 16, "j": 4096, "k": 4096}),
    "experts": (formulas.experts(), {"t": 1024, "a": 2, "x": 8, "d": 1024, "f": 1024}),
    "grouped": (
        formulas.grouped_matmul(),
        {"t": 1024, "n": 32, "i": 64, "x": 8, "d": 1024, "f": 1024},
    ),
    "latent": (formulas.latent_decoding(), {"b": 8, "h": 16, "j": 8192, "d": 512, "r": 64}),
    "conv2d": (
        kt.kernels.conv2d(padding=1),
        {"n": 8, "c": 128, "h": 56, "w": 56, "o": 128, "r": 3, "s": 3},
    ),
    "top": (formulas.top(50), {"i": 16, "j": 128 << 10}),
    "linear-attention": (formulas.linear_attention(), {"h": 16, "t": 4096, "d": 64, "e": 64}),
    "linear-loss": (formulas.linear_loss(), {"i": 2048, "j": 32000, "d": 2048}),
}


def main() -> None:
    machine = kt.Machine("dojo", mesh=(5, 5))
    for name in sys.argv[1:] or ROWS:
        algorithm, sizes = ROWS[name]
        tuned = kt.autotune(algorithm, machine, sizes, "bf16", cache=False)
        report = tuned.report
        print(
            f"{name:17} {report.cycles:11,} emulated cycles, "
            f"{report.cycles / report.bound_cycles:.2f}x the bound, "
            f"tuned in {tuned.tuning_seconds:.0f} s; {report.bottleneck}",
            flush=True,
        )


if __name__ == "__main__":
    main()
