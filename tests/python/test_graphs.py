"""Graphs from PyTorch: values, symbols, files, and wrong calls."""

import json
from pathlib import Path

import kintile as kt
import numpy as np
import pytest
import torch
import transformers
from torch import nn

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small_llama():
    config = transformers.LlamaConfig(
        vocab_size=100,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return transformers.LlamaForCausalLM(config).eval()


def test_a_stock_llama_at_any_length_from_a_file(tmp_path, mesh):
    model, tokens = small_llama(), torch.randint(100, (2, 20))
    torch._dynamo.mark_dynamic(tokens, 1)
    graph = kt.capture(model, tokens, use_cache=False)
    graph.save(tmp_path / "llama.json")
    loaded = kt.Graph.load(tmp_path / "llama.json")
    assert repr(loaded) == repr(graph)
    assert "input arg0[2, s0] int64" in repr(loaded)
    for run, length in (
        (kt.compile(graph), 7),
        (kt.compile(loaded, mesh, weights=model.state_dict()), 33),
    ):
        tokens = torch.randint(100, (2, length))
        torch.testing.assert_close(run(tokens, use_cache=False)["logits"], model(tokens).logits)
    assert kt.emulate(loaded, mesh, sizes={"s0": 64}).cycles > kt.emulate(loaded, mesh).cycles
    with pytest.raises(ValueError, match=r"needs 2 <= s0.size, but the sizes are s0=1"):
        kt.compile(graph)(tokens[:, :1], use_cache=False)


def test_a_decoding_step_takes_and_returns_its_cache():
    model, tokens = small_llama(), torch.randint(100, (1, 9))
    with torch.no_grad():
        cache = model(tokens[:, :8]).past_key_values
    graph = kt.capture(model, tokens[:, 8:], past_key_values=cache)
    found = kt.compile(graph)(tokens[:, 8:], past_key_values=cache)
    torch.testing.assert_close(found.logits, model(tokens).logits[:, 8:])
    assert found.past_key_values.get_seq_length() == 9


def test_a_convolutional_network_with_channels_last_weights(machine):
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 4)).eval()
    model, x = model.to(memory_format=torch.channels_last), torch.randn(2, 8, 8, 3).movedim(3, 1)
    torch.testing.assert_close(kt.compile(kt.capture(model, x), machine)(x), model(x))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.linear = nn.Linear(5, 5)

    def forward(self, x, gain=2):
        self.calls += 1
        x.mul_(0.5)
        return {"sorted": self.linear(x).sort(1).values * gain, "rest": (x.T, None)}


def test_writes_opaque_calls_and_nested_results(tmp_path):
    model, x = Counting(), torch.randn(4, 5)
    kt.capture(model, x, gain=3).save(tmp_path / "graph.json")
    run = kt.compile(kt.Graph.load(tmp_path / "graph.json"), weights=model.state_dict())
    wanted = x / 2
    found, report = run.profile(x, gain=3)
    torch.testing.assert_close(
        found, {"sorted": model.linear(wanted).sort(1).values * 3, "rest": (wanted.T, None)}
    )
    torch.testing.assert_close((x, model.calls), (wanted, torch.tensor(1.0)))
    assert (report.source, report.fallbacks) == ("measured", ["aten.sort.default"])
    with pytest.raises(ValueError, match="captured with gain = 3"):
        run(x, gain=4)
    with pytest.raises(ValueError, match="captured with gain = 3"):
        run(x)


def test_a_graph_refers_to_its_modules_weights():
    model, x = nn.Linear(5, 3), torch.randn(2, 5)
    run = kt.compile(kt.capture(model, x))
    with torch.no_grad():
        model.weight *= 2
    model.bias.data = torch.ones(3)
    torch.testing.assert_close(run(x), model(x))


def test_wrong_calls_are_named(tmp_path):
    model, x = nn.Linear(5, 3), torch.randn(2, 5)
    graph = kt.capture(model, x)
    graph.save(tmp_path / "graph.json")
    run, loaded = kt.compile(graph), kt.Graph.load(tmp_path / "graph.json")
    swapped = {"weight": model.weight.T, "bias": model.bias}
    for kind, message, call in [
        (
            ValueError,
            r"'arg0' has shape \[3, 5\], but the graph needs \[2, 5\]",
            lambda: run(torch.ones(3, 5)),
        ),
        (TypeError, "'arg0' is bf16, but the graph was made for f32", lambda: run(x.bfloat16())),
        (TypeError, "captured without arg1", lambda: run(x, x)),
        (TypeError, "needs an array as arg0", run),
        (TypeError, "gives no gradient", lambda: run(x.clone().requires_grad_())),
        (ValueError, r"needs weights=.* with weight, bias", lambda: kt.compile(loaded)),
        (
            ValueError,
            r"weight 'weight' has shape \[5, 3\]",
            lambda: kt.compile(loaded, weights=swapped)(x),
        ),
        (ValueError, "not on h100", lambda: kt.compile(graph, "h100")),
        (ValueError, "the host is not emulated", lambda: kt.emulate(graph)),
        (ValueError, "has no symbol 'i'", lambda: kt.emulate(graph, "dojo", sizes={"i": 3})),
        (TypeError, "schedule is for an algorithm", lambda: kt.compile(graph, None, "default")),
        (TypeError, "example arrays of one framework", lambda: kt.capture(model, x.numpy())),
        (
            NotImplementedError,
            "aten.nonzero.* depends on data",
            lambda: kt.capture(torch.nonzero, x),
        ),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_the_first_version_of_the_file_opens():
    """The sample sorts |x @ w + [1, 2, 3]| by rows, with PyTorch's sort, for any number of rows."""
    x, w = np.arange(20, dtype=np.float32).reshape(5, 4) - 9, np.eye(4, 3, dtype=np.float32)
    found = kt.compile(kt.Graph.load(SAMPLES / "graph-v1.json"), weights={"w": w})(x)
    np.testing.assert_array_equal(found, np.sort(np.abs(x @ w + [1, 2, 3])))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: g.update(version=2), "reads versions 1 to 1"),
        (lambda g: g["steps"].pop(0), "is read before it is written"),
        (lambda g: g["steps"].append(g["steps"][0]), "after a read"),
        (lambda g: g["steps"][0].update(algorithm=99), "names algorithm 99"),
        (lambda g: g["results"][0].__setitem__(0, -1), "names buffer -1"),
        (lambda g: g["results"][0].__setitem__(1, 2**62), "reaches outside"),
        (lambda g: g["results"][0][3].pop(), "a stride for each of its axes"),
        (lambda g: g["steps"][0]["outputs"][0].__setitem__(0, 2), "not a computed buffer"),
        (lambda g: g["steps"][0]["inputs"].pop(), "takes 2 inputs"),
        (lambda g: g["buffers"][0].update(dtype="int32"), "is int32, but is declared f32"),
        (lambda g: g["buffers"][0].update(origin="cloud"), "must be one of input, weight"),
        (lambda g: g["buffers"][1]["values"].pop(), "has 2 values for the shape"),
        (lambda g: g.update(symbols=[]), "unknown dim 's0'"),
        (lambda g: g.update(convention="[1"), "'convention' is damaged"),
        (
            lambda g: g.update(convention=g["convention"].replace('y": 0', 'y": 5')),
            "'convention' is damaged",
        ),
    ],
)
def test_a_damaged_file(damage, message, tmp_path):
    graph = json.loads((SAMPLES / "graph-v1.json").read_text())
    damage(graph)
    (path := tmp_path / "graph.json").write_text(json.dumps(graph))
    with pytest.raises(ValueError, match=f"graph.json.*{message}"):
        kt.Graph.load(path)


def test_a_file_cannot_call_an_operator_with_effects(tmp_path):
    text = (
        (SAMPLES / "graph-v1.json")
        .read_text()
        .replace("aten.sort.default", "aten.from_file.default")
    )
    (path := tmp_path / "graph.json").write_text(text)
    run = kt.compile(kt.Graph.load(path), weights={"w": np.zeros((4, 3), np.float32)})
    with pytest.raises(RuntimeError, match=r"aten.from_file.default, which has effects"):
        run(np.zeros((2, 4), np.float32))
