"""Sets the tuner's search against emulating the whole space, on drawn problems."""

import argparse
import random
import statistics

import kintile as kt


def draw_problem(draw: random.Random) -> tuple[kt.Algorithm, kt.Machine, dict[str, int]]:
    """Small enough for the whole space to be emulated in about a minute."""
    preset = draw.choice(["dojo", "dojo", "softhier", "wormhole"])
    machine = kt.Machine(preset, (draw.randint(3, 5), draw.randint(3, 5)))
    name = draw.choice(["matmul", "matmul", "matmul", "attention", "softmax", "layer_norm"])
    if name == "matmul":
        sizes = {dim: draw.randint(24, 160) for dim in "ijk"}
    elif name == "attention":
        sizes = {
            "h": draw.randint(1, 2),
            "i": draw.randint(1, 30),
            "j": draw.randint(60, 200),
            "d": 16,
        }
    else:
        sizes = {"i": draw.randint(50, 400), "j": draw.randint(100, 1000)}
    return getattr(kt.kernels, name)(), machine, sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    gaps = []
    for _ in range(options.count):
        algorithm, machine, sizes = draw_problem(draw)
        found = kt.autotune(algorithm, machine, sizes, cache=False)
        best = kt.autotune(algorithm, machine, sizes, cache=False, exhaustive=True)
        gaps.append(found.report.cycles / best.report.cycles - 1)
        print(
            f"{algorithm.name:<11}{machine!s:<24}{sizes!s:<40}{gaps[-1]:+7.2%}, emulating "
            f"{found.candidates_emulated} of {best.candidates_emulated}",
            flush=True,
        )
    behind = [max(gap, 0) for gap in gaps]
    print(f"behind by {statistics.mean(behind):.2%} on average, and at worst by {max(behind):.2%}")


if __name__ == "__main__":
    main()
