"""What a compiled model ran, kernel by kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kintile._core import Report


@dataclass
class ModelReport:
    """Kernels run one after another, so the totals are sums. Fallbacks add no time to them."""

    kernels: list[tuple[str, Report]] = field(default_factory=list)
    fallbacks: list[tuple[str, str]] = field(default_factory=list)
    """Each operation that PyTorch ran instead, and the reason."""

    @property
    def cycles(self) -> int:
        return sum(report.cycles for _, report in self.kernels)

    @property
    def seconds(self) -> float:
        return sum(report.seconds for _, report in self.kernels)

    @property
    def extrapolated(self) -> bool:
        return any(report.extrapolated for _, report in self.kernels)

    @property
    def dram_bytes(self) -> int:
        return sum(report.dram_bytes for _, report in self.kernels)

    @property
    def noc_bytes(self) -> int:
        return sum(report.noc_bytes for _, report in self.kernels)

    @property
    def utilization(self) -> float:
        useful = sum(report.utilization * report.cycles for _, report in self.kernels)
        return useful / max(self.cycles, 1)

    @property
    def bottleneck(self) -> str:
        """What limits the kernels that take most of the time."""
        cycles: dict[str, int] = {}
        for _, report in self.kernels:
            limit = _limit_of(report)
            cycles[limit] = cycles.get(limit, 0) + report.cycles
        worst = max(cycles, key=cycles.__getitem__, default="nothing")
        return f"{worst}, for {cycles.get(worst, 0) / max(self.cycles, 1):.0%} of the time"

    def __repr__(self) -> str:
        alike: dict[tuple[str, int], list[Report]] = {}
        for name, report in self.kernels:
            key = report.cycles if report.source == "emulated" else report.dram_bytes
            alike.setdefault((name, key), []).append(report)
        sources = "/".join(sorted({report.source for _, report in self.kernels}))
        lines = [
            f"{'kernel':<40}{'calls':>6}{sources + ' ms':>13}{'DRAM MB':>10}{'NoC MB':>10}"
            f"{'matrix':>8}  bottleneck"
        ]
        groups = [(name, ModelReport([(name, r) for r in all])) for (name, _), all in alike.items()]
        for name, group in sorted(groups, key=lambda entry: -entry[1].seconds):
            lines.append(group._line(name, _limit_of(group.kernels[0][1])))
        lines.append(self._line("total", self.bottleneck))
        lines += [f"in PyTorch: {op}: {reason}" for op, reason in dict.fromkeys(self.fallbacks)]
        return "\n".join(lines)

    def _line(self, name: str, limit: str) -> str:
        return (
            f"{name[:39]:<40}{len(self.kernels):>6}{1e3 * self.seconds:>13.3f}"
            f"{self.dram_bytes / 2**20:>10.1f}{self.noc_bytes / 2**20:>10.1f}"
            f"{self.utilization:>8.0%}  {limit}{' (time extrapolated)' * self.extrapolated}"
        )


def _limit_of(report: Report) -> str:
    return report.bottleneck.split(":")[0].split(",")[0]


RECORDING: list[ModelReport] = []


@contextmanager
def recording() -> Iterator[ModelReport]:
    """Collects the kernels that the `kintile` backend runs meanwhile, forward and backward."""
    report = ModelReport()
    RECORDING.append(report)
    try:
        yield report
    finally:
        RECORDING[:] = [other for other in RECORDING if other is not report]
