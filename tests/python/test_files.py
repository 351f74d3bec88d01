"""Machine, algorithm and schedule files."""

import json
import os
import re

import kintile as kt
import pytest
from conftest import ROOT
from drawn.check import draw_scheduled
from formulas import assert_close, attention, normal, one_func

DOJO = (ROOT / "machine/presets/dojo.toml").read_text()
MATMUL = kt.kernels.matmul()


def cycles_on(machine):
    return kt.emulate(
        MATMUL, machine, kt.schedules.summa(MATMUL), sizes={"i": 99, "j": 99, "k": 99}
    ).cycles


@pytest.fixture
def machine_from(tmp_path):
    def load(text, **options):
        (tmp_path / "chip.toml").write_bytes(text.encode())
        return kt.Machine(tmp_path / "chip.toml", **{"mesh": (2, 2), **options})

    return load


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("[8, 8, 4]", "[8.0, 8, 4.0]").replace(
            "lanes = 16", "lanes = 16.0"
        ),
        lambda text: text.replace("bf16 =", "BFloat16 =").replace('"west"', '"West"'),
    ],
)
def test_other_spellings_of_a_machine(machine_from, respell):
    assert cycles_on(machine_from(respell(DOJO))) == cycles_on(kt.Machine("dojo", (2, 2)))


def test_links_between_dies_are_slower(machine_from):
    assert cycles_on(machine_from(DOJO.replace("die = [18, 20]", "die = [1, 1]"))) > cycles_on(
        machine_from(DOJO)
    )


def test_a_machine_without_a_matrix_engine_uses_its_vector_engine(machine_from):
    machine = machine_from(re.sub(r"\[matrix\].*?\n\n", "", DOJO, flags=re.DOTALL))
    found, report = kt.compile(MATMUL, machine).profile(normal(1, 200, 200), normal(1, 200, 200))
    assert_close(found, normal(1, 200, 200).astype("d") @ normal(1, 200, 200))
    assert "vector engine" in report.bottleneck


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "link_cycles = 1 ",
            "link_cycels = 1 ",
            "'network.link_cycels' is an unknown key; the keys here are .*link_cycles",
        ),
        (
            "link_bytes_per_cycle = 128",
            "link_bytes_per_cycle = 0",
            "'network.link_bytes_per_cycle' must be a positive number",
        ),
        ("clock_hz = 2e9", "clock_hz = nan", "'clock_hz' must be a positive number"),
        ("lanes = 16", "lanes = 1.5", "'vector.lanes' must be a whole number"),
        ("version = 1", "version = 2", "'version' is 2, but this release reads versions 1 to 1"),
        ('["west"]', '["up"]', "'dram.edges' has 'up'; it takes each of west, east, north, south"),
        ("bf16 =", "fp8 =", "'matrix.flops_per_cycle.fp8' is an unknown key"),
        ("multicast = false", "multicast = no", "is not valid TOML"),
    ],
)
def test_a_bad_machine_file_names_the_line_and_the_key(machine_from, old, new, message):
    line = DOJO[: DOJO.index(old)].count("\n") + 1
    with pytest.raises(ValueError, match=rf"chip.toml:{line}: {message}"):
        machine_from(DOJO.replace(old, new, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(name="dojjo"), "unknown machine 'dojjo'; give a .toml file, or one of a100, "),
        (dict(name="missing.toml"), "missing.toml: cannot be read"),
        (dict(name="/dev/zero"), "larger than the limit of 16 MB"),
        (dict(mesh=(0, 5)), "0x5 is not allowed"),
        (dict(mesh=(1000, 1000)), "the limit is 65536 tiles"),
        (dict(mesh=(2, 2), dead=[(2, 0)]), r"dead tile \(2,0\) is outside the 2x2 mesh"),
        (dict(mesh=(1, 1), dead=[(0, 0)]), "every tile"),
        (dict(sram_bytes=0), "sram_bytes must be positive"),
    ],
)
def test_bad_machines(options, message):
    with pytest.raises(ValueError, match=message):
        kt.Machine(**{"name": "dojo", **options})


@pytest.mark.parametrize("seed", range(25))
def test_drawn_algorithms_and_schedules_round_trip(tmp_path, seed):
    case = draw_scheduled(seed).build()
    case.algorithm.save(tmp_path / "algorithm.json")
    case.schedule.save(tmp_path / "schedule.json")
    loaded = kt.Algorithm.load(tmp_path / "algorithm.json")
    assert str(loaded) == str(case.algorithm)
    assert kt.Schedule.load(tmp_path / "schedule.json", loaded) == case.schedule


def test_stored_samples_of_each_format_load():
    samples = ROOT / "tests/samples"
    algorithm = kt.Algorithm.load(samples / "algorithm-v1.json")
    schedule = kt.Schedule.load(samples / "schedule-v1.json", algorithm)
    arrays = [normal(1, 2, 20, 4, seed=seed) for seed in range(3)] + [normal(1, 2, 20, 20) > -1]
    found = kt.compile(algorithm, kt.Machine(samples / "machine-v1.toml"), schedule)(*arrays)
    assert_close(found, attention(*arrays, causal=True, scale=0.25))


@pytest.mark.parametrize(
    "name", ["algorithm-v1", "algorithm-v1-every-form", "algorithm-v1-sweeps", "schedule-v1"]
)
def test_nothing_in_a_stored_sample_is_lost(tmp_path, name):
    path = ROOT / f"tests/samples/{name}.json"
    if name.startswith("algorithm"):
        loaded = kt.Algorithm.load(path)
    else:
        loaded = kt.Schedule.load(path, kt.Algorithm.load(path.with_stem("algorithm-v1")))
    loaded.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())


def test_a_stored_machine_keeps_its_tensix_keys(tmp_path):
    chip = kt.Machine(ROOT / "tests/samples/machine-v1-tensix.toml")
    kt.emit(MATMUL, chip, sizes=dict(i=64, j=64, k=64), folder=tmp_path, target="tt-lang")
    assert (tmp_path / "matmul.py").exists()
    # With `square`, one row takes the vector engine as long as 32.
    softmax = kt.kernels.softmax()
    alone = kt.Schedule(softmax).group(1, 1).place("x", {"i": kt.Tiles})
    one, all_rows = (kt.estimate(softmax, chip, alone, dict(i=i, j=512)).cycles for i in (1, 32))
    assert one > 0.7 * all_rows


def test_stored_machines_keep_their_optional_keys():
    floor, ranks = (
        kt.Machine(ROOT / f"tests/samples/machine-v1-{name}.toml") for name in ("tori", "mpi")
    )
    assert (floor.router_of((0, 1)), floor.dram_routers) == ((1, 2), [(0, 0), (2, 1)])
    # Two steps east are one step west, on a torus of three.
    east, west = (
        kt.emulate_transfers(floor, [kt.Transfer((1, 0), (1, 2), 8, write=True, network=n)])
        for n in (0, 1)
    )
    assert east[0] - west[0] == 9
    assert ranks.mesh == (2, 3)
    assert kt.estimate(MATMUL, ranks).noc_bytes > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"version": 1',
            '"version": 7',
            r":3: 'version': is 7, but this release reads versions 1 to 1",
        ),
        (
            "kintile-schedule",
            "kintile-algorithm",
            r":2: 'format': .*a \"kintile-schedule\" file is needed",
        ),
        ('"size"', '"szie"', r":8: 'szie': unknown key; the keys here are call, dim, size"),
        ("64", '"64"', r":8: 'size': must be a number"),
        ('"Cols"', '"Columns"', r":7: 'axis': unknown axis 'Columns'; the axes are"),
        ('"dim":"k"', '"dim":"z"', r":8: tile\(z, 64\): matmul has no dim 'z'"),
        ('"dim":"k"', '"dim":"k","dim":"j"', r':8: the key "dim" is given twice'),
        ("\n}", "", "is not valid JSON: .*line"),
        ("64", "[" * 100000, "nested deeper than the limit"),
    ],
    ids=range(9),
)
def test_a_bad_schedule_file_names_the_line_and_the_key(tmp_path, old, new, message):
    path = tmp_path / "summa.json"
    kt.Schedule(MATMUL).distribute("i", kt.Rows).distribute("j", kt.Cols).tile("k", 64).save(path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"summa.json.*{message}"):
        kt.Schedule.load(path, MATMUL)


def test_json_as_other_tools_write_it(tmp_path):
    path, schedule = tmp_path / "file.json", kt.Schedule(MATMUL).tile("k", 64)
    schedule.save(path)
    text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True).replace(
        "64", "64.0"
    )
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert kt.Schedule.load(path, MATMUL) == schedule


def test_a_bad_algorithm_file_names_the_line(tmp_path):
    path = tmp_path / "op.json"
    MATMUL.save(path)
    path.write_text(path.read_text().replace('"*"', '"times"'))
    with pytest.raises(
        ValueError, match=r"op.json:\d\d: 'body': unknown operation 'times'; the operations are"
    ):
        kt.Algorithm.load(path)


def test_awkward_names_stay_text(tmp_path, machine):
    dim = kt.Dim('a"; b\\')
    x = kt.Input("</script>", dim)
    algorithm = one_func("{} %s é", [x], dim, x[dim] + 1)
    algorithm.save(tmp_path / "odd.json")
    schedule = kt.Schedule(kt.Algorithm.load(tmp_path / "odd.json")).tile(dim, 2)
    assert str(schedule) == 'Schedule(algorithm)\n    .tile("a\\"; b\\\\", 2)'
    assert_close(kt.compile(algorithm, machine, schedule)(normal(5)), normal(5) + 1)
    kt.emit(algorithm, machine, schedule, folder=tmp_path)
    assert json.loads((tmp_path / "program.json").read_text())["tensors"][0]["name"] == "</script>"
    assert "script" not in (tmp_path / "kintile_block_0.ll").read_text()


@pytest.mark.parametrize(
    "junk", [b"\xe9", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"]
)
@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("algorithm-v1.json", kt.Algorithm.load),
        ("schedule-v1.json", lambda path: kt.Schedule.load(path, kt.kernels.attention())),
        ("machine-v1.toml", kt.Machine),
    ],
)
def test_invalid_utf8_is_refused_with_the_file_and_the_line(tmp_path, name, load, junk):
    lines = (ROOT / "tests/samples" / name).read_bytes().split(b"\n")
    lines[2] += junk
    (tmp_path / name).write_bytes(b"\n".join(lines))
    with pytest.raises(
        ValueError, match=rf"{name}:3: the byte \\x{junk[0]:02x} is not valid UTF-8"
    ):
        load(tmp_path / name)


def test_an_error_that_quotes_part_of_a_character_names_the_file(tmp_path):
    (tmp_path / "op.json").write_text('{"format": “kintile-algorithm”}')
    with pytest.raises(ValueError, match=r"op\.json: is not valid JSON.*\\xe2"):
        kt.Algorithm.load(tmp_path / "op.json")


def test_a_files_name_need_not_be_utf8(tmp_path, mesh):
    algorithm, path = kt.kernels.attention(), tmp_path / os.fsdecode(b"caf\xe9.json")
    with pytest.raises(ValueError, match=r"caf\\xe9\.json: cannot be read"):
        kt.Schedule.load(path, algorithm)
    kt.schedules.ring(algorithm).save(path)
    report = kt.emulate(algorithm, mesh, kt.Schedule.load(path, algorithm), dict(i=100, j=100))
    assert r"caf\\xe9.json" in report.trace()
