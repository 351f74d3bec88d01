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
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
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

# A tile of bfp8 has a byte for each element, and an exponent for every 16.
BFP8_SAVING = 2048 / 1088
# The reports do not state these. The fidelities are the operators' defaults; the rest is assumed.
ATTENTION_FIDELITY, ATTENTION_BLOCK = "HiFi2", 256
DECODE_FIDELITY, DECODE_BLOCK, MOST_CORES_A_HEAD = "HiFi4", 512, 16
# Fitted, as properties of the decoding kernel. Its first core merges the others' results in turn.
DECODE_START_US = 22
DECODE_MERGE_US_A_TILE = 2.15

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


@cache
def reads_by_trace(folder: Path) -> dict[str, list[Row]]:
    reads = defaultdict(list)
    columns = "trace reader_x reader_y noc batch from_x from_y bytes"
    for read in read_table(folder / "reads.csv", columns):
        reads[read["trace"]].append(read)
    return reads


def trace_cycles(row: Row, folder: Path) -> float:
    reads = reads_by_trace(folder)[row["trace"]]
    if not reads:
        raise ValueError(f"reads.csv has no read of trace {row['trace']}")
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


def chip(fidelity: str, dtype: str = "bf16", sram_bytes: int | None = None) -> kt.Machine:
    """Kintile has no bfp8, so for that it runs bf16 on a chip that moves bytes so much faster."""
    if fidelity not in FIDELITIES:
        raise ValueError(f"the fidelity is '{fidelity}', not one of {', '.join(FIDELITIES)}")
    if dtype not in ("bf16", "bfp8"):
        raise ValueError(f"the type is '{dtype}', not bf16 or bfp8")
    text = re.sub(r"bf16 = \d+", f"bf16 = {FIDELITIES[fidelity]}", PRESET.read_text())
    if dtype == "bfp8":
        rate = r"(?m)^(\w+_bytes_per_cycle) = (\S+)"
        text = re.sub(rate, lambda key: f"{key[1]} = {float(key[2]) * BFP8_SAVING}", text)
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "chip.toml")).write_text(text)
        return kt.Machine(path, sram_bytes=sram_bytes)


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
    try:
        report = kt.emulate(algorithm, chip(row["fidelity"]), schedule, sizes, "bf16")
    except kt.ScheduleError:
        machine = chip(row["fidelity"], sram_bytes=RAISED_SRAM_BYTES)
        report = kt.emulate(algorithm, machine, schedule, sizes, "bf16")
    return 1e9 * report.seconds


def attention_us(row: Row, folder: Path) -> float:
    """Each core takes blocks of queries in turn, and reads its own keys and values."""
    algorithm = kt.kernels.attention(causal=bool(int(row["causal"])))
    alone = kt.Schedule(algorithm).group(1, 1).distribute(["b", "h", "i"], kt.Groups, cyclic=True)
    schedule = alone.tile("i", ATTENTION_BLOCK).tile("j", ATTENTION_BLOCK)
    columns = {"b": "batch", "h": "heads", "i": "seq_len", "j": "seq_len", "d": "head_dim"}
    sizes = {dim: int(row[column]) for dim, column in columns.items()}
    machine = chip(ATTENTION_FIDELITY, row["dtype"], RAISED_SRAM_BYTES)
    return 1e6 * kt.emulate(algorithm, machine, schedule, sizes, "bf16").seconds


def decode_us(row: Row, folder: Path) -> float:
    """The query heads that share a cache are the rows of a block, and its cores split the keys."""
    algorithm = kt.kernels.attention()
    columns = {"b": "batch", "h": "kv_heads", "i": "q_heads", "j": "kv_len", "d": "head_dim"}
    sizes = {dim: int(row[column]) for dim, column in columns.items()}
    if min(sizes.values()) < 1:
        raise ValueError(f"a row of the decoding table has a size below 1: {sizes}")
    sizes["i"] = math.ceil(sizes["i"] / sizes["h"])
    machine = chip(DECODE_FIDELITY, row["kv_dtype"], RAISED_SRAM_BYTES)
    height, width = machine.mesh
    cores = min(max(height * width // (sizes["b"] * sizes["h"]), 1), MOST_CORES_A_HEAD)
    groups = kt.Schedule(algorithm).group(math.ceil(cores / width), min(cores, width))
    schedule = groups.distribute(["b", "h"], kt.Groups).distribute("j", kt.Tiles, cyclic=True)
    report = kt.emulate(algorithm, machine, schedule.tile("j", DECODE_BLOCK), sizes, "bf16")
    merges = min(cores, math.ceil(sizes["j"] / DECODE_BLOCK)) - 1
    tiles = math.ceil(sizes["i"] / 32) * math.ceil(sizes["d"] / 32)
    return 1e6 * report.seconds + DECODE_START_US + merges * tiles * DECODE_MERGE_US_A_TILE


@dataclass
class Table:
    predict: Callable[[Row, Path], float]
    columns: str
    title: str
    label: str
    measured: str  # Only for printing the errors.


TABLES = {
    "traces": Table(trace_cycles, "trace", "trace, in cycles", "trace name", "measured_cycles"),
    "matmul": Table(
        matmul_ns,
        "m k n fidelity a_in b_in c_in block_m block_n block_k",
        "matmul, in ns",
        "m k n fidelity a_in b_in c_in",
        "measured_ns",
    ),
    "wormhole_flash_attention": Table(
        attention_us,
        "dtype batch heads seq_len head_dim causal",
        "FlashAttention, in us",
        "dtype batch heads seq_len head_dim",
        "derived_time_us",
    ),
    "wormhole_flash_decode": Table(
        decode_us,
        "kv_dtype batch q_heads kv_heads kv_len head_dim",
        "flash decoding, in us",
        "batch kv_len head_dim",
        "derived_time_us",
    ),
}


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
    tables = {
        name: read_table(path, table.columns)
        for name, table in TABLES.items()
        if (path := folder / f"{name}.csv").exists()
    }
    if not tables:
        raise ValueError(f"{folder} has none of {', '.join(f'{name}.csv' for name in TABLES)}")
    found = {name: [TABLES[name].predict(row, folder) for row in tables[name]] for name in tables}
    if as_json:
        print(json.dumps(found))
        return
    for name, rows in tables.items():
        table = TABLES[name]
        labels = [" ".join(row.get(column, "") for column in table.label.split()) for row in rows]
        show(table.title, labels, [row.get(table.measured, "") for row in rows], found[name])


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
