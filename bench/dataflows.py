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


CASES = [
    Case("prefill", kt.kernels.attention(), ATTENTION, dict(h=8, i=1024, j=1024, d=64)),
    Case("causal prefill", kt.kernels.attention(causal=True), ATTENTION, dict(h=4, i=2048, j=2048, d=128)),
    Case("decode", kt.kernels.attention(), ATTENTION, dict(h=32, g=8, i=1, j=8192, d=128)),
    Case("square matmul", kt.kernels.matmul(), MATMUL, dict(i=2048, j=2048, k=2048)),
    Case("skinny matmul", kt.kernels.matmul(), MATMUL, dict(i=16, j=4096, k=4096)),
    Case("deep matmul", kt.kernels.matmul(), MATMUL, dict(i=128, j=128, k=32768)),
    Case("MLP, 16 tokens", kt.kernels.mlp(), MLP, dict(token=16, model=512, hidden=2048), ("w1", "w2")),
    Case("MLP, 2048 tokens", kt.kernels.mlp(), MLP, dict(token=2048, model=512, hidden=2048), ("w1", "w2")),
]  # fmt: skip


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
    print(
        "| Case | Mesh | Best named | Its cycles | Tuner's cycles | Ratio |\n|---|---|---|---|---|---|"
    )
    for mesh in [(2, 3), (5, 5), (16, 16)]:
        for case in CASES:
            name, named, tuned = compare(case, kt.Machine("dojo", mesh))
            print(
                f"| {case.name} | {mesh[0]}x{mesh[1]} | `{name}` | {named:,} | {tuned:,} | {tuned / named:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
