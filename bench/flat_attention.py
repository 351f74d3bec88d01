"""FlatAttention's experiments (Zhang et al., arXiv 2505.18824), emulated on `softhier`."""

import time

import kintile as kt

MACHINE = kt.Machine("softhier")
ATTENTION = kt.kernels.attention()


def flat(group: int, block: int) -> kt.Schedule:
    return (
        kt.Schedule(ATTENTION)
        .group(group, group)
        .distribute(["b", "h"], kt.Groups)
        .distribute("i", kt.Rows)
        .distribute("j", kt.Cols)
        .tile("i", block)
        .tile("j", block)
    )


def flash(block: int) -> kt.Schedule:
    alone = kt.Schedule(ATTENTION).group(1, 1).distribute(["b", "h", "i"], kt.Groups)
    return alone.tile("i", block).tile("j", block)


def sizes(batch: int, length: int = 4096) -> dict[str, int]:
    return {"b": batch, "h": 32, "i": length, "j": length, "d": 128}


def main() -> None:
    for group in 16, 32:
        report = kt.emulate(ATTENTION, MACHINE, flat(group, 128), sizes(4))
        print(f"flat, {group}x{group} groups, batch 4: {report.utilization:.1%} utilisation")
    roomy = kt.Machine("softhier", sram_bytes=2 * MACHINE.sram_bytes)
    report = kt.emulate(ATTENTION, roomy, flat(32, 128), sizes(4))
    print(f"the same with twice the SRAM: {report.utilization:.1%}")
    ours, theirs = (
        kt.emulate(ATTENTION, MACHINE, s, sizes(2)) for s in (flat(32, 128), flash(128))
    )
    print(
        f"flat against flash, batch 2: {theirs.cycles / ours.cycles:.1f}x the speed, "
        f"{theirs.dram_bytes / ours.dram_bytes:.1f}x less DRAM traffic"
    )
    start = time.perf_counter()
    tuned = kt.autotune(ATTENTION, MACHINE, sizes(4), cache=False)
    print(f"tuned, batch 4: {tuned.report.utilization:.1%} in {time.perf_counter() - start:.0f} s")
    print(tuned.schedule)


if __name__ == "__main__":
    main()
