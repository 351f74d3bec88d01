"""Tori, floors and raw transfers, and the comparison with silicon."""

import json
import subprocess
import sys

import kintile as kt
import numpy as np
import pytest
from conftest import ROOT

PRESET = (ROOT / "machine/presets/wormhole.toml").read_text()
ISSUE, HOP, PORT, PORT_RATE, LINK_RATE = 40, 9, 5, 28, 32


def arrivals(*transfers, **options):
    return kt.emulate_transfers("wormhole", list(transfers), **options)


@pytest.mark.parametrize(("network", "hops"), [(0, 1), (1, 9)])
def test_a_write_goes_one_way_round(network, hops):
    (cycle,) = arrivals(kt.Transfer((1, 1), (1, 2), 2800, write=True, network=network))
    assert cycle == pytest.approx(ISSUE + 2 * PORT + hops * HOP + 2800 / PORT_RATE)


def test_a_read_and_its_request_go_once_round_both_rings():
    (cycle,) = arrivals(kt.Transfer((1, 1), (4, 7), 2800), issue_cycles=0)
    assert cycle == pytest.approx(2 * PORT + (10 + 12) * HOP + 2800 / PORT_RATE)


def test_a_shared_link_takes_turns_and_the_other_network_is_free():
    size = 1 << 18

    def last(network):
        first = kt.Transfer((1, 1), (1, 4), size, write=True)
        return max(arrivals(first, kt.Transfer((1, 2), (1, 3), size, write=True, network=network)))

    assert last(0) == pytest.approx(2 * size / LINK_RATE, rel=0.1)
    assert last(1) == pytest.approx(size / PORT_RATE, rel=0.05)


def test_a_batch_waits_for_the_one_before():
    def reads(second_batch):
        return arrivals(
            *(kt.Transfer((1, 1), (1, 0), 64, dram=True, batch=b) for b in (0, second_batch))
        )

    together, apart = reads(0), reads(1)
    assert together[1] - together[0] == pytest.approx(ISSUE)
    assert apart[1] == pytest.approx(2 * apart[0])


def test_all_to_all_never_locks_up():
    machine = kt.Machine("wormhole")
    tiles = [machine.router_of((row, col)) for row in range(8) for col in range(8)]
    cycles = arrivals(*(kt.Transfer(a, b, 2048, write=True) for a in tiles for b in tiles))
    assert min(cycles) > 0
    # A row's ring carries each of its tiles' packets about halfway round.
    assert max(cycles) > 8 * 64 * 2048 / LINK_RATE * 0.4


@pytest.mark.parametrize(
    ("transfer", "message"),
    [
        (
            kt.Transfer((0, 0), (1, 1), 64),
            r"transfer 0: wormhole 8x8 has no live tile at router \(0,0\)",
        ),
        (kt.Transfer((1, 1), (1, 2), 64, dram=True), r"no DRAM port at router \(1,2\)"),
        (kt.Transfer((1, 1), (1, 2), 64, network=2), "no network 2"),
        (kt.Transfer((1, 1), (1, 2), 0), "bytes must be from 1"),
    ],
)
def test_a_bad_transfer(transfer, message):
    with pytest.raises(ValueError, match=message):
        arrivals(transfer)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"+x+y"', '"+x+x"', r"'network.tori' has '\+x\+x'; a route is written like"),
        ("[11, 0], ", "[12, 0], ", "'dram.places' must hold whole numbers from 0 to 11"),
        ("[11, 0], ", "[1, 0], ", r"'dram.places' has \(1,0\) twice"),
        ("[1, 2, 3, 4, 6,", "[2, 1, 3, 4, 6,", "'floor.tile_cols' must be rising"),
        ("mesh = [8, 8]", "mesh = [8, 9]", "has places for 10x8 tiles"),
    ],
)
def test_a_bad_floor(tmp_path, old, new, message):
    (tmp_path / "chip.toml").write_text(PRESET.replace(old, new))
    with pytest.raises(ValueError, match=message):
        kt.Machine(tmp_path / "chip.toml")


@pytest.mark.parametrize("dataflow", ["summa", "cannon", "summa_25d"])
def test_values_arrive_over_the_tori(dataflow):
    a, b = np.random.default_rng(0).standard_normal((2, 90, 90), dtype="f")
    schedule = getattr(kt.schedules, dataflow)(kt.kernels.matmul())
    machine = kt.Machine("wormhole", (4, 5), dead=[(1, 1)])
    np.testing.assert_allclose(
        kt.matmul(a, b, machine=machine, schedule=schedule), a @ b, atol=1e-4
    )


def silicon(folder, *flags):
    command = [sys.executable, ROOT / "bench/silicon.py", folder, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def write_tables(folder, measured):
    (folder / "traces.csv").write_text(f"trace,name,kind,measured_cycles\n7,,,{measured}\n")
    (folder / "reads.csv").write_text(
        "trace,reader_x,reader_y,noc,batch,from_x,from_y,bytes,measured_issue_cycle\n"
        + "7,1,1,0,0,0,1,2048,\n" * 100
    )
    (folder / "matmul.csv").write_text(
        "m,k,n,fidelity,a_in,b_in,c_in,block_m,block_n,block_k,measured_ns\n"
        f"2048,2048,2048,HiFi2,L1,DRAM,L1,256,256,256,{measured}\n"
        f"2048,2048,2048,HiFi4,DRAM,DRAM,DRAM,256,256,2048,{measured}\n"
    )


def test_predictions_read_no_measurement(tmp_path):
    write_tables(tmp_path, "")
    blind = json.loads(silicon(tmp_path, "--json").stdout)
    assert 100 * 124 < blind["traces"][0] < 100 * 124 + 1500
    for nanoseconds, flops_per_cycle in zip(blind["matmul"], (2048, 1024), strict=True):
        assert 1 < nanoseconds / (2 * 2048**3 / (64 * flops_per_cycle)) < 2.5
    write_tables(tmp_path, "13000")
    assert json.loads(silicon(tmp_path, "--json").stdout) == blind
    error = abs(blind["traces"][0] / 13000 - 1)
    assert f"mean absolute error {error:.1%}" in silicon(tmp_path).stdout


def test_attention_and_decoding_keep_to_their_limits(tmp_path):
    (tmp_path / "wormhole_flash_attention.csv").write_text(
        "dtype,batch,heads,seq_len,head_dim,causal\nbf16,4,8,1024,256,1\nbfp8,4,8,1024,256,1\n"
    )
    (tmp_path / "wormhole_flash_decode.csv").write_text(
        "kv_dtype,batch,q_heads,kv_heads,kv_len,head_dim\nbfp8,32,8,1,8192,128\n"
    )
    found = json.loads(silicon(tmp_path, "--json").stdout)
    (wide, narrow), (decoding,) = found.values()
    assert list(found) == ["wormhole_flash_attention", "wormhole_flash_decode"]
    bytes_a_microsecond = 12 * 24e3
    # The four blocks of queries read 10 blocks of keys, and as many of values.
    assert 1 < wide / (32 * (8 + 20) * 256 * 256 * 2 / bytes_a_microsecond) < 2
    assert 2 * 32 * 1024**2 * 256 / (64 * 2048e3) < narrow < wide
    assert 1 < decoding / (2 * 32 * 8192 * 128 * 17 / 16 / bytes_a_microsecond) < 2


def test_a_folder_without_tables(tmp_path):
    done = silicon(tmp_path)
    assert done.returncode == 2
    assert "has none of traces.csv, matmul.csv" in done.stderr
