"""What a mixture of experts asks of the `torch.compile` backend."""

import pytest
import torch
import transformers as hf

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def strictly(function):
    return torch.compile(function, backend="kintile", options={"strict": True})


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("descending", [False, True])
def test_integers_are_sorted_stably_over_their_whole_range(dtype, descending):
    limits = torch.iinfo(dtype)
    edges = [limits.min, limits.max, 0, -1, 1, 2**31 - 1, -(2**31), limits.max // 3]
    sort = strictly(lambda x: x.sort(dim=0, descending=descending, stable=True))
    for length in 300, 77:
        x = torch.tensor(edges, dtype=dtype)[torch.randint(len(edges), (length, 3))]
        x[::2] = torch.randint(limits.min, limits.max, x[::2].shape, dtype=dtype)
        wanted = x.sort(dim=0, descending=descending, stable=True)
        torch.testing.assert_close(tuple(sort(x)), tuple(wanted), rtol=0, atol=0)


@pytest.mark.parametrize(("bins", "low", "high"), [(8, 0, 7), (32, 0, 31), (7, -3, 3), (1, 0, 5)])
def test_a_histogram_has_pytorchs_bins(bins, low, high):
    special = torch.tensor([torch.nan, torch.inf, -torch.inf])
    x = torch.cat([torch.randn(500) * 9, torch.arange(-5.0, 40), special])
    assert strictly(lambda x: x.histc(bins, low, high))(x).equal(x.histc(bins, low, high))


def test_grouped_products_and_their_gradients():
    ends = torch.tensor([8, 8, 40, 56], dtype=torch.int32)
    rows = torch.randn(56, 32).bfloat16().requires_grad_()
    matrices = torch.randn(4, 16, 32).bfloat16().requires_grad_()
    given = torch.randn(56, 16).bfloat16()
    found = strictly(lambda a, b: torch._grouped_mm(a, b.mT, ends))(rows, matrices)
    a, b = (x.detach().double().requires_grad_() for x in (rows, matrices))
    exact = torch.cat(
        [part @ w.T for part, w in zip(a.tensor_split(ends[:-1].tolist()), b, strict=True)]
    )
    ours = [found, *torch.autograd.grad(found, [rows, matrices], given)]
    theirs = [exact, *torch.autograd.grad(exact, [a, b], given.double())]
    torch.testing.assert_close([x.double() for x in ours], theirs, rtol=2**-8, atol=1e-4)


def test_mixtral_trains_with_no_operator_left_to_pytorch():
    config = hf.MixtralConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        num_local_experts=4,
        use_cache=False,
    )
    model, ids = hf.MixtralForCausalLM(config), torch.randint(64, (2, 20))

    def step(module):
        loss = module(ids, labels=ids).loss
        return loss, *torch.autograd.grad(loss, list(model.parameters()))

    torch.testing.assert_close(step(strictly(model)), step(model), rtol=1e-4, atol=1e-6)
