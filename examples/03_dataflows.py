"""Lesson 3: one algorithm, several dataflows. The communication is derived."""

import kintile as kt

attention = kt.kernels.attention()
mesh = kt.Machine("dojo", mesh=(5, 5))

for name, sizes in [("prefill", {"h": 4, "i": 2048}), ("decoding", {"h": 4, "i": 1, "j": 32768})]:
    print(f"{name}, emulated:")
    for dataflow in (kt.schedules.flash, kt.schedules.ring, kt.schedules.flash_decode):
        report = kt.emulate(attention, mesh, dataflow(attention), sizes=sizes)
        assert report.cycles >= report.bound_cycles
        dram, noc = report.dram_bytes / 2**20, report.noc_bytes / 2**20
        print(
            f"  {dataflow.__name__:<13}{report.cycles:>10,} cycles,"
            f" {dram:6.1f} MB of DRAM, {noc:6.1f} MB between tiles"
        )
