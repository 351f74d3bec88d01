"""Graphs on a mesh: what stays in SRAM, the emulated plan, and tuning it."""

import html
import json

import jax.numpy as jnp
import kintile as kt
import numpy as np
import pytest
import torch
from formulas import normal
from torch import nn
from twins import Transformer, params_of, tensor_of, torch_twin


def bytes_of(*tensors):
    return sum(x.numel() * x.element_size() for x in tensors)


def stack(layers, width):
    torch.manual_seed(0)
    blocks = [
        nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True) for _ in range(layers)
    ]
    return nn.Sequential(*blocks).eval()


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 2e-5), (jnp.bfloat16, 3e-2)])
def test_one_transformer_in_pytorch_and_in_flax(dtype, tolerance, mesh):
    model, x = Transformer(2, causal=True, dtype=dtype), jnp.asarray(normal(2, 64, 128), dtype)
    params = params_of(model, x)
    flax, flax_report = kt.compile(kt.capture(model.apply, params, x), mesh).profile(params, x)
    graph = kt.capture(torch_twin(model, params), tensor_of(x))
    pytorch, pytorch_report = kt.compile(graph, mesh).profile(tensor_of(x))
    wanted = np.asarray(model.apply(params, x), np.float32)
    for found in np.asarray(flax, np.float32), pytorch.float().numpy():
        np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max())
    assert flax_report.cycles == pytest.approx(pytorch_report.cycles, rel=0.1)
    assert kt.emulate(graph, mesh).cycles == pytorch_report.cycles


def test_a_model_that_fits_reads_only_its_input_from_dram(mesh):
    model, x = stack(3, 128).bfloat16(), torch.randn(1, 4, 128).bfloat16()
    report = kt.emulate(kt.capture(model, x), mesh)
    assert list(report.homes.values()).count("DRAM") == 2
    assert not any(own.dram_bytes for _, own in report.kernels[5:-1])
    assert all(place.startswith("resident") for name, place in report.homes.items() if "." in name)
    assert report.bound_cycles <= report.cycles == sum(own.cycles for _, own in report.kernels)
    assert bytes_of(*model.parameters()) / 25 < report.sram_peak_bytes <= mesh.sram_bytes


@pytest.mark.parametrize(
    "machine",
    [
        kt.Machine("dojo", (3, 4), sram_bytes=48 << 10, dead=[(1, 1)]),
        kt.Machine("dojo", (2, 2), sram_bytes=12 << 10),
        kt.Machine("wormhole", (2, 3)),
        kt.Machine("tpu-v4", (2, 1, 3), sram_bytes=64 << 10),
    ],
    ids=str,
)
def test_values_are_right_whatever_fits(machine):
    model, x = stack(2, 64), torch.randn(3, 21, 64)
    found, report = kt.compile(kt.capture(model, x), machine).profile(x)
    torch.testing.assert_close(found, model(x), atol=1e-4, rtol=1e-4)
    assert report.bound_cycles <= report.cycles
    assert report.sram_peak_bytes <= machine.sram_bytes


def test_weights_that_do_not_fit_are_read_ahead_once():
    torch.manual_seed(0)
    machine = kt.Machine("dojo", (2, 2), sram_bytes=192 << 10)
    model = nn.Sequential(*[nn.Sequential(nn.Linear(256, 256), nn.Softmax(1)) for _ in range(9)])
    model, x = model.bfloat16(), torch.randn(64, 256).bfloat16()
    found, report = kt.compile(kt.capture(model, x), machine).profile(x)
    torch.testing.assert_close(found, model(x), atol=1e-3, rtol=3e-2)
    weights = {name: place for name, place in report.homes.items() if "." in name}
    assert any(place.startswith("read ahead") for place in weights.values())
    streamed = [model.get_parameter(k) for k, place in weights.items() if "resident" not in place]
    assert bytes_of(x, x, *streamed) <= report.dram_bytes < 1.5 * bytes_of(x, x, *streamed)


def test_a_saved_graph_is_tuned_once_for_each_distinct_kernel(autotune, fresh_cache, tmp_path):
    model, x = stack(4, 32), torch.randn(1, 16, 32)
    graph, machine = kt.capture(model, x), kt.Machine("dojo", (2, 2))
    graph.save(path := tmp_path / "<b>model.json")
    untuned = kt.emulate(graph, machine)
    done = autotune("--op", path, "--mesh", "2x2", "--json", "--out", tmp_path / "out")
    result = json.loads(done.stdout)
    assert sum(kernel["calls"] for kernel in result["kernels"]) == len(untuned.kernels)
    assert len(result["kernels"]) < len(untuned.kernels) / 2
    assert result["cycles"] < untuned.cycles
    assert result["dram_bytes"] < bytes_of(*model[0].parameters()) / 2

    found, report = kt.compile(graph, machine).profile(x)
    torch.testing.assert_close(found, model(x), atol=1e-4, rtol=1e-4)
    assert report.cycles == result["cycles"]
    page = (tmp_path / "out/report.html").read_text()
    for part in "Timeline", "costliest kernels", "Where each tensor lives", "over the bound":
        assert part in page
    assert "--dtype is for a kernel" in autotune("--op", path, "--dtype", "f32", status=2).stderr


def test_names_stay_text_in_the_page(mesh):
    model = nn.ModuleDict({"<script>": nn.Linear(8, 8)})
    model.forward = lambda x: model["<script>"](x)
    page = kt.emulate(kt.capture(model, torch.ones(2, 8)), mesh)._repr_html_()
    assert "<script>.weight" in html.unescape(page)
    assert "<script>" not in page
