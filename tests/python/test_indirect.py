"""What data decides: gathered boxes, routed products and masks. Against NumPy and PyTorch."""

import kintile as kt
import numpy as np
import pytest
import torch
from exported import Exported
from formulas import assert_close, attention, normal, one_func, textbook_attention

a, b, d, f, i, j, n, p, s, t, x = kt.dims("a b d f i j n p s t x")


def paged_scores(flat):
    """The greatest score of each sequence. The key is one dim, or a page and a slot."""
    q, k = kt.Input("q", b, d), kt.Input("k", n, s, d)
    table, length = kt.Input("table", b, p, dtype="int32"), kt.Input("length", b, dtype="int32")
    key = kt.Dim("key", size=p.size * s.size)
    over, page, slot = ((key,), key // s.size, key % s.size) if flat else ((p, s), p, s)
    score = kt.sum(d, q[b, d] * k[table[b, page], slot, d])
    shown = (key if flat else p * s.size + s) < length[b]
    return one_func(
        "paged", [q, k, table, length], b, kt.max(over, kt.select(shown, score, -kt.inf))
    )


def paged_inputs():
    lengths = np.array([0, 1, 16, 333, 640], "int32")
    table = np.random.default_rng(0).permutation(200).reshape(5, 40).astype("int32")
    q, k = normal(5, 24), normal(200, 16, 24)
    scores = np.einsum("bd,bpsd->bps", q.astype("d"), k[table]).reshape(5, -1)
    wanted = np.where(np.arange(640) < lengths[:, None], scores, -np.inf).max(1)
    table[np.arange(40) * 16 >= lengths[:, None]] = -1
    return [q, k, table, lengths], wanted


@pytest.mark.parametrize("flat", [False, True])
def test_unused_pages_may_be_anything_and_used_ones_are_checked(machine, flat):
    arrays, wanted = paged_inputs()
    kernel = kt.compile(paged_scores(flat), machine)
    assert_close(kernel(*arrays), wanted)
    arrays[2][3, 20] = 200
    with pytest.raises(IndexError, match="200"):
        kernel(*arrays)


def test_exported_c_gathers_pages():
    arrays, wanted = paged_inputs()
    exported = Exported(paged_scores(False), sizes=dict(b=4, d=64, n=512, s=16, p=128))
    assert_close(exported(*arrays, like=[wanted])[0], wanted)
    arrays[2][3, 20] = -1
    assert exported.run(arrays, [((5,), "f")])[0] == 2


def test_the_bound_counts_gathered_bytes(mesh):
    sizes = dict(b=8, d=128, n=2048, s=16, p=256)
    report = kt.estimate(paged_scores(False), mesh, None, sizes, "bf16")
    q, k, table = (
        kt.Input("q", b, d),
        kt.Input("k", n, s, d),
        kt.Input("table", b, p, dtype="int32"),
    )
    unmasked = one_func("all", [q, k, table], b, kt.sum((p, s, d), q[b, d] * k[table[b, p], s, d]))
    whole = kt.estimate(unmasked, mesh, None, sizes, "bf16")
    plain = one_func("plain", [k], (), kt.sum((n, s, d), k[n, s, d]))
    assert report.bound_cycles <= whole.bound_cycles <= whole.cycles
    wanted = kt.estimate(plain, mesh, None, dict(n=2048, s=16, d=128), "bf16").bound_cycles
    assert whole.bound_cycles == pytest.approx(wanted, rel=0.05)


def documents():
    doc = kt.Input("doc", i, dtype="int32")
    return textbook_attention(
        lambda score, i, j: kt.select((j <= i) & (doc[i] == doc[j]), score, -kt.inf), [doc]
    )


@pytest.mark.parametrize("is_sorted", [True, False])
def test_documents_in_any_order(machine, is_sorted):
    doc = np.random.default_rng(0).integers(-2, 4, 300, "int32")
    doc = np.sort(doc) if is_sorted else doc
    q, k, v = normal(3, 1, 300, 16)
    schedule = kt.Schedule(documents()).distribute(i, kt.Tiles).tile(i, 24).tile(j, 32)
    found = kt.compile(documents(), machine, schedule)(q[0], k[0], v[0], doc)
    assert_close(found, attention(q, k, v, doc[:, None] == doc, causal=True)[0])


def test_blocks_of_other_documents_are_skipped():
    doc = np.repeat(np.arange(4, dtype="int32"), 64)
    q, k, v = normal(3, 1, 256, 16)
    wanted = attention(q, k, v, doc[:, None] == doc, causal=True)[0]
    # A block that is computed multiplies these values by zero, which gives NaN.
    v[0, :64] = np.nan
    algorithm = documents()
    schedule = kt.Schedule(algorithm).group(1, 1).tile(i, 32).tile(j, 32)
    arrays = q[0], k[0], v[0], doc
    exported = Exported(algorithm, schedule=schedule, sizes=dict(i=256, j=256, d=16, e=16))
    for found in kt.compile(algorithm, None, schedule)(*arrays), exported(*arrays, like=[v[0]])[0]:
        assert_close(found[64:], wanted[64:])


def experts(guarded=False):
    rows, w, gate = kt.Input("rows", t, d), kt.Input("w", x, d, f), kt.Input("gate", t, a)
    expert = kt.Input("expert", t, a, dtype="int32")
    product = kt.sum(d, rows[t, d] * w[expert[t, a], d, f])
    product = kt.select(expert[t, a] >= 0, product, 0) if guarded else product
    return one_func("experts", [rows, w, gate, expert], (t, f), kt.sum(a, gate[t, a] * product))


def expert_inputs(tokens, routing):
    choices = np.random.default_rng(0).integers(*routing, (tokens, 2), "int32")
    return [normal(tokens, 20), normal(6, 20, 33), normal(tokens, 2), choices]


def routed(rows, w, gate, expert):
    return torch.einsum("ta,td,tadf->tf", gate * (expert >= 0), rows, w[expert])


def tensors(arrays):
    return [
        torch.tensor(x).double().requires_grad_() if x.dtype.kind == "f" else torch.tensor(x)
        for x in arrays
    ]


# Too few tokens to group; every expert; all to one; some tokens dropped.
@pytest.mark.parametrize(
    ("tokens", "routing"), [(2, (0, 6)), (150, (0, 6)), (150, (4, 5)), (150, (-1, 3))]
)
def test_rows_are_grouped_by_their_expert(machine, tokens, routing):
    arrays = expert_inputs(tokens, routing)
    found = kt.compile(experts(guarded=routing[0] < 0), machine)(*arrays)
    assert_close(found, routed(*tensors(arrays)).detach())


def test_an_expert_out_of_range_is_named():
    assert ".grouped" in kt.lower(experts(), "host", None, dict(t=150, a=2, x=6, d=20, f=33))
    with pytest.raises(IndexError, match=r"6.*\bw\b|\bw\b.*6"):
        kt.compile(experts())(*expert_inputs(150, (0, 7)))


def test_experts_as_exported_c_and_their_gradients():
    arrays, cotangent = expert_inputs(70, (0, 6)), normal(70, 33)
    inputs = tensors(arrays)
    wanted = routed(*inputs)
    exported = Exported(experts(), sizes=dict(t=256, a=2, x=4, d=64, f=64))
    assert_close(exported(*arrays, like=[cotangent])[0], wanted.detach())
    gradients = torch.autograd.grad(wanted, inputs[:3], torch.tensor(cotangent))
    found = kt.compile(kt.grad(experts()))(*arrays, cotangent)
    for ours, theirs in zip(found, gradients, strict=True):
        assert_close(ours, theirs)


def test_the_emulator_skips_other_documents(mesh):
    algorithm, (q, k, v) = documents(), normal(3, 1, 1024, 16)
    schedule = kt.Schedule(algorithm).group(1, 1).distribute(i, kt.Groups).tile(i, 32).tile(j, 32)
    kernel, reports = kt.compile(algorithm, mesh, schedule), []
    for length in 1024, 64:
        doc = np.arange(1024, dtype="int32") // length
        found, report = kernel.profile(q[0], k[0], v[0], doc)
        assert_close(found, attention(q, k, v, doc[:, None] == doc, causal=True)[0])
        reports.append(report)
    assert reports[1].cycles < reports[0].cycles / 2
    assert reports[1].dram_bytes < reports[0].dram_bytes / 3


def test_tiles_share_a_gather(mesh):
    table, rows, w = (
        kt.Input("table", n, d),
        kt.Input("rows", i, dtype="int32"),
        kt.Input("w", d, j),
    )
    algorithm = one_func("lookup", [table, rows, w], (i, j), kt.sum(d, table[rows[i], d] * w[d, j]))
    arrays = normal(500, 64), np.arange(400, dtype="int32")[::-1], normal(64, 25)
    schedule = kt.Schedule(algorithm).distribute(j, kt.Tiles)
    found, report = kt.compile(algorithm, mesh, schedule).profile(*arrays)
    assert_close(found, arrays[0][arrays[1]].astype("d") @ arrays[2])
    assert report.dram_bytes < 2 * arrays[0].nbytes


def test_a_mask_from_a_list_of_starts_skips_blocks():
    starts, doc = kt.Input("starts", b, dtype="int32"), kt.Func("doc")
    doc[i] = kt.sum(b, starts[b] <= i)
    algorithm = textbook_attention(
        lambda score, i, j: kt.select(doc[i] == doc[j], score, -kt.inf), [starts]
    )
    sizes = dict(i=4096, j=4096, d=64, e=64, b=32)
    assert "skip this block unless" in kt.lower(algorithm, None, None, sizes)
    (q, k, v), first = normal(3, 1, 300, 16), np.array([0, 70, 70, 299], "int32")
    docs = np.searchsorted(first, np.arange(300), "right")
    found = kt.compile(algorithm)(q[0], k[0], v[0], first)
    assert_close(found, attention(q, k, v, docs[:, None] == docs)[0])


def test_a_block_is_not_cut_short_of_what_its_visible_part_needs():
    e = kt.Dim("e")
    z, w, length = kt.Input("z", p, s), kt.Input("w", p, s, d), kt.Input("length", dtype="int32")
    q, mean = kt.Input("q", i, d), kt.Func("mean")
    mean[p] = kt.sum(s, z[p, s])
    term = kt.select(s + p < length[()], mean[p] * kt.sum(d, q[i, d] * w[p, s, d] * w[p, s, d]), 0)
    weights = kt.Input("weights", p, s, e)
    algorithm = one_func(
        "early", [z, w, q, weights, length], (i, e), kt.sum((p, s), term * weights[p, s, e])
    )
    arrays = normal(4, 20), normal(4, 20, 8), normal(5, 8), normal(4, 20, 3)
    visible = np.add.outer(np.arange(4), np.arange(20)) < 7
    wanted = np.einsum(
        "ps,p,psd,id,pse->ie", visible, arrays[0].sum(1), arrays[1] ** 2, *arrays[2:]
    )
    schedule = kt.Schedule(algorithm).group(1, 1).tile(p, 2)
    assert "skip this block" in kt.lower(algorithm, None, schedule, dict(p=4, s=20, d=8, i=5, e=3))
    assert_close(kt.compile(algorithm, None, schedule)(*arrays, np.array(7, "int32")), wanted)
