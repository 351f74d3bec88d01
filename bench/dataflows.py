"""Sets the tuner, unaided, against the best named dataflow. Every figure is emulated.

scripts/run python bench/dataflows.py
"""

from collections.abc import Callable
from dataclasses import dataclass

import kintile as kt
from kintile import schedules

Dataflow = Callable[[kt.Algorithm], kt.Schedule]
MATMUL: list[Dataflow] = [schedules.summa, schedules.cannon, schedules.summa_25d]
ATTENTION: list[Dataflow] = [
    schedules.flash,
    schedules.ring,
    schedules.flash_decode,
    schedules.flat,
]
MLP: list[Dataflow] = [schedules.megatron, schedules.zero3]


@dataclass
class Case:
    name: str
    algorithm: kt.Algorithm
    dataflows: list[Dataflow]
    sizes: dict[str, int]
    placed: tuple[str, ...] = ()


FULL, CAUSAL = kt.kernels.attention(), kt.kernels.attention(causal=True)
PRODUCT, LAYER, WEIGHTS = kt.kernels.matmul(), kt.kernels.mlp(), ("w1", "w2")
CASES = [
    Case("prefill", FULL, ATTENTION, dict(h=8, i=1024, j=1024, d=64)),
    Case("causal prefill", CAUSAL, ATTENTION, dict(h=4, i=2048, j=2048, d=128)),
    Case("decode", FULL, ATTENTION, dict(h=32, g=8, i=1, j=8192, d=128)),
    Case("square matmul", PRODUCT, MATMUL, dict(i=2048, j=2048, k=2048)),
    Case("skinny matmul", PRODUCT, MATMUL, dict(i=16, j=4096, k=4096)),
    Case("deep matmul", PRODUCT, MATMUL, dict(i=128, j=128, k=32768)),
    Case("MLP, 16 tokens", LAYER, MLP, dict(token=16, model=512, hidden=2048), WEIGHTS),
    Case("MLP, 2048 tokens", LAYER, MLP, dict(token=2048, model=512, hidden=2048), WEIGHTS),
]


def compare(case: Case, machine: kt.Machine) -> tuple[str, int, int]:
    """The best named dataflow, its cycles with its open sizes tuned, and the unaided tuner's."""

    def cycles(schedule: kt.Schedule) -> int:
        return kt.autotune(
            case.algorithm, machine, case.sizes, schedule=schedule, cache=False
        ).report.cycles

    named = {dataflow.__name__: cycles(dataflow(case.algorithm)) for dataflow in case.dataflows}
    placement = kt.Schedule(case.algorithm)
    for tensor in case.placed:
        placement = placement.place(tensor, {"hidden": kt.Tiles})
    best = min(named, key=lambda name: named[name])
    return best, named[best], cycles(placement)


def main() -> None:
    meshes = [(2, 3), (5, 5), (16, 16)]
    print("| Case |", " | ".join(f"{rows}x{cols}" for rows, cols in meshes), "|")
    print("|---" * (1 + len(meshes)) + "|")
    for case in CASES:
        results = (compare(case, kt.Machine("dojo", mesh)) for mesh in meshes)
        cells = (f"{tuned / named:.3f} `{name}`" for name, named, tuned in results)
        print(f"| {case.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
