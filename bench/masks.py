"""Sets the mesh's cost model against the emulator, on drawn schedules of masked attention."""

import argparse
import random
import statistics

import kintile as kt
from kintile import Cols, Groups, Rows, Tiles

BLOCKS = 32, 48, 64, 96, 128, 256


def draw_schedule(draw: random.Random, algorithm: kt.Algorithm) -> tuple[str, kt.Schedule]:
    plain = kt.Schedule(algorithm)
    cyclic = draw.random() < 0.3
    in_groups = plain.group(1, draw.randint(2, 4)).distribute(["h", "i"], Groups, cyclic=cyclic)
    family, schedule = draw.choice(
        [
            ("flash", plain.group(1, 1).distribute(["h", "i"], Groups, cyclic=cyclic)),
            ("multicast", plain.distribute("i", Tiles, cyclic=cyclic)),
            ("ring", plain.distribute("i", Tiles, cyclic=cyclic)),
            ("flat", plain.distribute("i", Rows, cyclic=cyclic).distribute("j", Cols)),
            ("groups", in_groups.distribute("i", Tiles)),
        ]
    )
    schedule = schedule.tile("i", draw.choice(BLOCKS)).tile("j", draw.choice(BLOCKS))
    return family, schedule.rotate("j", Tiles) if family == "ring" else schedule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--verbose", action="store_true", help="print each schedule")
    options = parser.parse_args()
    draw = random.Random(options.seed)
    errors: dict[str, list[float]] = {"all": []}
    while len(errors["all"]) < options.count:
        window = draw.choice([None, None, None, 256, 512])
        algorithm = kt.kernels.attention(causal=True, window=window)
        side, length = draw.randint(3, 5), draw.choice([1024, 1536, 2048, 4096])
        machine = kt.Machine(draw.choice(["dojo", "dojo", "softhier", "wormhole"]), (side, side))
        sizes = {"h": draw.choice([1, 2, 4]), "i": length, "j": length, "d": draw.choice([64, 128])}
        family, schedule = draw_schedule(draw, algorithm)
        try:
            model = kt.estimate(algorithm, machine, schedule, sizes)
        except kt.ScheduleError:
            continue
        truth = kt.emulate(algorithm, machine, schedule, sizes)
        error = model.cycles / truth.cycles - 1
        for key in "all", family:
            errors.setdefault(key, []).append(error)
        if options.verbose:
            calls = "".join(str(schedule).split()[1:])
            print(f"{error:+.3f} {family} {machine} {window=} {[*sizes.values()]} {calls}")
    print(
        f"{'':10}{'schedules':>10}{'mean error':>12}{'within 10%':>12}{'lowest':>9}{'highest':>9}"
    )
    for name, found in errors.items():
        near = statistics.mean(abs(error) <= 0.1 for error in found)
        mean = statistics.mean(map(abs, found))
        print(f"{name:10}{len(found):10}{mean:12.1%}{near:12.0%}{min(found):9.0%}{max(found):9.0%}")


if __name__ == "__main__":
    main()
