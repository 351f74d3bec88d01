"""Predicts Tenstorrent's measurements of Wormhole with the emulator, and prints the errors.

docs/validation.md gives the format of the folder.
"""

import argparse
import csv
import json
import math
import re
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import kintile as kt

PRESET = Path(__file__).parents[1] / "machine/presets/wormhole.toml"
# Published: the matrix engine's FLOPs a cycle.
FIDELITIES = {"LoFi": 4096, "HiFi2": 2048, "HiFi3": 1365, "HiFi4": 1024}
# Fitted, as properties of the traces: they were taken with the profiler on.
TRACE_ISSUE_CYCLES = 124
TRACE_OVERHEAD_CYCLES = 350  # Before a kernel's first read, and after its last.
# Enough for any row's blocks with f32 partial sums, which the chip's own kernel keeps narrower.
RAISED_SRAM_BYTES = 1 << 24

Row = dict[str, str]


def read_table(path: Path, columns: str) -> list[Row]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file)
            missing = set(columns.split()) - set(reader.fieldnames or [])
            if missing:
                raise ValueError(f"{path} lacks the columns {', '.join(sorted(missing))}")
            return list(reader)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not valid UTF-8") from None


def trace_cycles(reads: list[Row]) -> float:
    machine = kt.Machine("wormhole", mesh=(10, 8))
    dram = set(machine.dram_routers)
    transfers = [
        kt.Transfer(
            (int(read["reader_y"]), int(read["reader_x"])),
            peer := (int(read["from_y"]), int(read["from_x"])),
            int(read["bytes"]),
            dram=peer in dram,
            network=int(read["noc"]),
            batch=int(read["batch"]),
        )
        for read in reads
    ]
    return TRACE_OVERHEAD_CYCLES + max(kt.emulate_transfers(machine, transfers, TRACE_ISSUE_CYCLES))


def at_fidelity(fidelity: str, folder: Path) -> Path:
    if fidelity not in FIDELITIES:
        raise ValueError(f"the fidelity is '{fidelity}', not one of {', '.join(FIDELITIES)}")
    path = folder / f"{fidelity}.toml"
    path.write_text(re.sub(r"bf16 = \d+", f"bf16 = {FIDELITIES[fidelity]}", PRESET.read_text()))
    return path


def matmul_ns(row: Row, folder: Path) -> float:
    algorithm = kt.kernels.matmul()
    schedule = kt.Schedule(algorithm).distribute("i", kt.Rows).distribute("j", kt.Cols)
    for dim, column in ("i", "block_m"), ("j", "block_n"), ("k", "block_k"):
        schedule = schedule.tile(dim, int(row[column]))
    for tensor, (down, across) in {"a": ("i", "k"), "b": ("k", "j"), "c": ("i", "j")}.items():
        if row[f"{tensor}_in"] == "L1":
            schedule = schedule.place(tensor, {down: kt.Rows, across: kt.Cols})
    # The chip's kernel always has two blocks of each operand in flight.
    schedule = schedule.fetch("a", buffers=2).fetch("b", buffers=2)
    sizes = {"i": int(row["m"]), "j": int(row["n"]), "k": int(row["k"])}
    path = at_fidelity(row["fidelity"], folder)
    try:
        report = kt.emulate(algorithm, kt.Machine(path), schedule, sizes, "bf16")
    except kt.ScheduleError:
        machine = kt.Machine(path, sram_bytes=RAISED_SRAM_BYTES)
        report = kt.emulate(algorithm, machine, schedule, sizes, "bf16")
    return 1e9 * report.seconds


def scatter(points: list[tuple[float, float]], width: int = 60, height: int = 20) -> str:
    """Predicted up against measured across, on logarithmic axes. The dots mark equality."""
    logs = [(math.log(x), math.log(y)) for x, y in points]
    low, high = min(map(min, logs)), max(map(max, logs))
    cells = [[" "] * width for _ in range(height)]
    diagonal = [(low + (high - low) * step / (height - 1),) * 2 for step in range(height)]
    for mark, places in (".", diagonal), ("o", logs):
        for x, y in places:
            across, up = ((value - low) / (high - low or 1) for value in (x, y))
            cells[round((1 - up) * (height - 1))][round(across * (width - 1))] = mark
    labels = [f"{math.exp(high):.0f}", "predicted", *[""] * (height - 3), f"{math.exp(low):.0f}"]
    lines = [f"{label:>10} |{''.join(row)}" for label, row in zip(labels, cells, strict=True)]
    axis = f"{math.exp(low):<20.0f}{'measured':^{width - 40}}{math.exp(high):>20.0f}"
    return "\n".join([*lines, f"{'':>10} +{'-' * width}", f"{'':>12}{axis}"])


def show(title: str, names: list[str], measured: list[str], predicted: list[float]) -> None:
    print(f"\n{title:<42}{'measured':>12}{'emulated':>12}{'error':>9}")
    points = []
    for name, text, value in zip(names, measured, predicted, strict=True):
        error = f"{value / float(text) - 1:+.1%}" if text else ""
        print(f"{name:<42}{text:>12}{value:12.0f}{error:>9}")
        if text:
            points.append((float(text), value))
    if points:
        errors = [abs(value / truth - 1) for truth, value in points]
        print(f"mean absolute error {statistics.mean(errors):.1%}, worst {max(errors):.1%}\n")
        print(scatter(points))


def run(folder: Path, as_json: bool) -> None:
    traces = read_table(folder / "traces.csv", "trace")
    reads = defaultdict(list)
    columns = "trace reader_x reader_y noc batch from_x from_y bytes"
    for read in read_table(folder / "reads.csv", columns):
        reads[read["trace"]].append(read)
    columns = "m k n fidelity a_in b_in c_in block_m block_n block_k"
    products = read_table(folder / "matmul.csv", columns)
    if empty := [row["trace"] for row in traces if row["trace"] not in reads]:
        raise ValueError(f"reads.csv has no read of trace {empty[0]}")

    cycles = [trace_cycles(reads[row["trace"]]) for row in traces]
    with tempfile.TemporaryDirectory() as scratch:
        times = [matmul_ns(row, Path(scratch)) for row in products]
    if as_json:
        print(json.dumps({"traces": cycles, "matmul": times}))
        return
    names = [f"{row['trace']} {row.get('name', '')}" for row in traces]
    show("trace, in cycles", names, [row.get("measured_cycles", "") for row in traces], cycles)
    names = ["{m}x{k}x{n} {fidelity} {a_in} {b_in} {c_in}".format(**row) for row in products]
    show("matmul, in ns", names, [row.get("measured_ns", "") for row in products], times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--json", action="store_true", help="print only the predictions")
    options = parser.parse_args()
    try:
        run(options.folder, options.json)
    except ValueError as failure:
        print(f"silicon.py: {failure}", file=sys.stderr)
        sys.exit(2)
