"""Calls of kernels, each with the same call in PyTorch and the shapes of its float inputs."""

import kintile as kt
import torch
import torch.nn.functional as F

LABELS = torch.tensor([[1, 0, -100], [6, 2, 2]])
CALLS = {
    "matmul": (kt.matmul, torch.matmul, [(2, 1, 5, 7), (3, 7, 4)]),
    "vector": (kt.matmul, torch.matmul, [(2, 5, 7), (7,)]),
    "softmax": (lambda x: kt.softmax(x, 1), lambda x: x.softmax(1), [(3, 9, 4)]),
    "log_softmax": (kt.log_softmax, lambda x: x.log_softmax(-1), [(3, 9)]),
    "attention": (
        lambda *qkv: kt.attention(*qkv, causal=True, scale=0.3),
        lambda *qkv: F.scaled_dot_product_attention(
            *qkv, is_causal=True, scale=0.3, enable_gqa=True
        ),
        [(2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8)],
    ),
    "bias": (kt.attention, F.scaled_dot_product_attention, [(2, 3, 5, 8)] * 3 + [(3, 5, 5)]),
    "layer_norm": (
        kt.layer_norm,
        lambda x, *rest: F.layer_norm(x, [6], *rest),
        [(2, 5, 6), (6,), (6,)],
    ),
    "rms_norm": (
        lambda x, w: kt.rms_norm(x, w, 0.1),
        lambda x, w: F.rms_norm(x, [6], w, 0.1),
        [(5, 6), (6,)],
    ),
    "mlp": (kt.mlp, lambda x, a, b: F.gelu(x @ a) @ b, [(2, 3, 6), (6, 9), (9, 4)]),
    "cross_entropy": (
        lambda x: kt.cross_entropy(x, LABELS.to(x.device)),
        lambda x: F.cross_entropy(x.mT, LABELS.to(x.device), reduction="none"),
        [(2, 3, 7)],
    ),
    "conv2d": (
        lambda x, w: kt.conv2d(x, w, 2, 1),
        lambda x, w: F.conv2d(x, w, None, 2, 1),
        [(2, 3, 7, 8), (4, 3, 3, 3)],
    ),
}

ROWS = torch.tensor([2, 0, 2, 3, 1])


def lookup_kernel(machine=None):
    """It has an integer input, a param, and three outputs, of which one is an integer."""
    i, r, d, e = kt.dims("i r d e")
    table, weight = kt.Input("table", r, d), kt.Input("weight", d, e)
    rows = kt.Input("rows", i, dtype="int64")
    y, energy, after = kt.Func("y"), kt.Func("energy"), kt.Func("after")
    y[i, e] = kt.tanh(kt.sum(d, table[rows[i], d] * weight[d, e]) * kt.Param("gain"))
    after[i] = rows[i] + 1
    energy[i] = kt.log(kt.sum(e, kt.exp(y[i, e])))
    algorithm = kt.Algorithm("lookup", [table, rows, weight], [y, after, energy])
    return kt.compile(algorithm, machine)


def lookup_in_pytorch(table, rows, weight, gain):
    y = torch.tanh(table[rows] @ weight * gain)
    return y, rows + 1, y.logsumexp(-1)


def joined(lookup):
    def call(table, weight):
        y, after, energy = lookup(table, ROWS.to(table.device), weight, gain=0.5)
        return y * after[:, None] + energy[:, None]

    return call


OWN_CALLS = {
    name: (joined(lookup_kernel(machine)), joined(lookup_in_pytorch), [(4, 6), (6, 3)])
    for name, machine in [
        ("own", None),
        ("own on a mesh", kt.Machine("dojo", (2, 2), dead=[(0, 1)])),
    ]
}
