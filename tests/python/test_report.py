"""The report's page, its trace, and the scaling table."""

import html
import itertools
import json
import re
import subprocess
from collections import defaultdict

import kintile as kt
import numpy as np
import pytest

SMALL = "--op", "attention", "--size", "h=2,i=256,j=256,d=32"
HOSTILE = '</script><img src=x onerror="document.title=1">a"; b'


def in_chromium(page, tmp_path):
    """The document as a browser has built it, once it has drawn it."""
    picture = tmp_path / "page.png"
    flags = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    flags += [
        "--disable-background-networking",
        "--window-size=1100,2400",
        f"--screenshot={picture}",
    ]
    done = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert picture.stat().st_size > 30_000
    return done.stdout


def test_the_page_draws_every_figure_from_one_file(autotune, tmp_path):
    result = json.loads(autotune(*SMALL, "--mesh", "2x3", "--json", "--out", tmp_path).stdout)
    page = (tmp_path / "report.html").read_text()
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
    built = in_chromium(tmp_path / "report.html", tmp_path)
    labels = re.findall(r'<svg role="img" aria-label="([^"]*)"', built)
    for figure in "Matrix engines", "Links", "Timeline", "SRAM", "Roofline", "Model", "Candidates":
        assert any(label.startswith(figure) for label in labels), figure
    assert f"<dd>{result['cycles']}</dd>" in built
    assert len(re.findall(r"tile \(\d,\d\): [\d.]+% busy", built)) == 2 * 6
    assert "nan" not in re.findall(r"[a-z]+", built)
    # A stored result draws the same page.
    autotune(*SMALL, "--mesh", "2x3", "--out", tmp_path / "again")
    assert (tmp_path / "again/report.html").read_text() == page


def test_the_trace_has_every_transfer_and_no_overlap():
    algorithm = kt.kernels.attention()
    schedule = kt.Schedule(algorithm).distribute("i", kt.Tiles).tile("j", 16).rotate("j", kt.Tiles)
    report = kt.emulate(
        algorithm, kt.Machine("dojo", (2, 2)), schedule, dict(h=1, i=64, j=128, d=16)
    )
    spans = [event for event in json.loads(report.trace())["traceEvents"] if event["ph"] == "X"]
    tracks = defaultdict(list)
    for span in spans:
        tracks[span["pid"], span["tid"]].append((span["ts"], span["ts"] + span["dur"]))
    for track in tracks.values():
        assert all(a[1] <= b[0] + 1e-9 for a, b in itertools.pairwise(track))
    assert max(end for track in tracks.values() for _, end in track) == pytest.approx(
        1e6 * report.seconds, abs=2e-3
    )

    def moved(*kinds):
        chosen = [span for span in spans if "args" in span and span["name"].split()[0] in kinds]
        return sum(span["args"]["bytes"] for span in chosen)

    # A shift shows on both of its tiles.
    assert (moved("load", "store"), moved("shift")) == (report.dram_bytes, 2 * report.noc_bytes)
    causes = {span["args"]["schedule"] for span in spans if span["name"] == "shift k"}
    assert len(causes) == 1
    assert re.fullmatch(r"test_report.py:\d+: rotate\(j, Tiles\)", causes.pop())


def test_a_name_stays_text(autotune, tmp_path):
    i = kt.Dim(HOSTILE)
    x, y = kt.Input(HOSTILE + "x", i), kt.Func(HOSTILE + "y")
    y[i] = x[i] + 1
    kt.Algorithm(HOSTILE, [x], [y]).save(tmp_path / "op.json")
    autotune("--op", tmp_path / "op.json", "--mesh", "2x2", "--out", tmp_path)
    built = in_chromium(tmp_path / "report.html", tmp_path)
    assert "<img" not in re.sub(r'aria-label="[^"]*"', "", built)
    assert HOSTILE + "x" in html.unescape(built)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert HOSTILE + "x" in {event.get("args", {}).get("tensor") for event in events}


def test_every_kind_of_report_draws_itself(mesh):
    algorithm, sizes = kt.kernels.softmax(), dict(i=64, j=64)
    measured = kt.compile(algorithm).profile(np.ones((64, 64), "f"))[1]
    for report in (
        kt.emulate(algorithm, mesh, sizes=sizes),
        kt.estimate(algorithm, mesh, sizes=sizes),
        measured,
    ):
        page = report._repr_html_()
        assert f"time, {report.source}" in page
        assert ("Timeline" in page) == (report.source == "emulated")
    assert "Candidates" in kt.autotune(algorithm, mesh, sizes)._repr_html_()
    assert "There is no work" in kt.emulate(algorithm, mesh, sizes=dict(i=0))._repr_html_()


def test_several_meshes(autotune, tmp_path):
    flags = *SMALL, "--mesh", "1x1,2X2, 2x4"
    results = [json.loads(line) for line in autotune(*flags, "--json").stdout.splitlines()]
    assert [result["mesh"] for result in results] == [[1, 1], [2, 2], [2, 4]]
    text = autotune(*flags, "--out", tmp_path).stdout
    speedup = results[0]["cycles"] / results[1]["cycles"]
    assert re.search(rf"2x2 +4 +{results[1]['cycles']} +{speedup:.2f}x", text)
    assert "2x4 |" + "#" * 50 in text
    assert 'href="2x4/report.html"' in (tmp_path / "scaling.html").read_text()
    assert (tmp_path / "2x4/trace.json").exists()
    assert "--mesh" in autotune(*SMALL, "--mesh", "1x1,", status=2).stderr


@pytest.mark.parametrize(("depth", "is_extrapolated"), [(256, False), (1 << 19, True)])
def test_an_extrapolated_time_is_labelled(autotune, fresh_cache, tmp_path, depth, is_extrapolated):
    algorithm, sizes = kt.kernels.matmul(), dict(i=32, j=32, k=depth)
    schedule = (
        kt.Schedule(algorithm)
        .distribute("i", kt.Rows)
        .distribute("j", kt.Cols)
        .tile("i")
        .tile("k", 8)
    )
    report = kt.emulate(algorithm, kt.Machine("dojo", (2, 2)), schedule, sizes)
    assert (report.source, report.extrapolated) == ("emulated", is_extrapolated)
    label = "emulated in part and extrapolated" if is_extrapolated else "emulated"
    assert f"cycles, {label})" in repr(report)
    assert ("time extrapolated" in repr(kt.ModelReport([("matmul", report)]))) == is_extrapolated

    schedule.save(tmp_path / "summa.json")
    flags = ["--op", "matmul", "--size", f"i=32,j=32,k={depth}", "--mesh", "2x2"]
    flags += ["--schedule", tmp_path / "summa.json"]
    for is_cached in False, True:
        result = json.loads(autotune(*flags, "--json").stdout)
        assert (result["cached"], result["extrapolated"]) == (is_cached, is_extrapolated)
        assert any(other["extrapolated"] for other in result["runners_up"]) == is_extrapolated
    # The first release stored no label.
    (stored,) = (fresh_cache / "schedules").iterdir()
    stored.write_text(re.sub(r'"extrapolated": ?\w+,', "", stored.read_text()))
    text = autotune(*flags, "--out", tmp_path).stdout
    assert f"cycles, {label})" in text
    assert ("% (extrapolated)" in text) == is_extrapolated
    assert f"<dt>time, {label}</dt>" in (tmp_path / "report.html").read_text()
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["otherData"]["extrapolated"] == is_extrapolated
