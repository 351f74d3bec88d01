"""Small models with drawn weights, and comparisons with eager PyTorch."""

import torch
import transformers as hf


def tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]


def assert_near(found, wanted, tolerance=2e-5, floor=1e-2, name=""):
    assert found.shape == wanted.shape, name
    scale = max(wanted.nan_to_num(0, 0, 0).abs().max().item() if wanted.numel() else 0, floor)
    torch.testing.assert_close(
        found.double(),
        wanted.double(),
        rtol=0,
        atol=tolerance * scale,
        equal_nan=True,
        msg=lambda text: f"{name}: {text}",
    )


def assert_same_with_gradients(ours, theirs, inputs, tolerance=2e-5):
    """`theirs` runs in float64."""
    wide = [x.detach().double().requires_grad_() for x in inputs]
    found, wanted = ours(*inputs), theirs(*wide)
    assert_near(found, wanted, tolerance)
    if wanted.requires_grad:
        given = torch.randn(found.shape).to(found.dtype)
        gradients = torch.autograd.grad(found, inputs, given, materialize_grads=True)
        exact = torch.autograd.grad(wanted, wide, given.double(), materialize_grads=True)
        for at, x in enumerate(inputs):
            assert gradients[at].dtype == x.dtype
            assert_near(gradients[at], exact[at], tolerance, name=f"gradient {at}")


def padded_batch():
    ids = torch.randint(3, 90, (3, 11), generator=torch.Generator().manual_seed(1))
    mask = (torch.arange(11) < torch.tensor([[11], [7], [4]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def small_model(name):
    """In evaluation mode, with its keyword arguments."""
    torch.manual_seed(0)
    shape = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4)
    text = dict(vocab_size=97, bos_token_id=1, eos_token_id=2, use_cache=False, **shape)
    inputs = padded_batch()
    if name == "gpt2":
        model = hf.GPT2LMHeadModel(hf.GPT2Config(n_positions=64, **text))
        model.loss_type = "ForCausalLM"
    elif name == "bert":
        model = hf.BertForMaskedLM(hf.BertConfig(intermediate_size=48, **text))
    elif name == "llama":
        model = hf.LlamaForCausalLM(
            hf.LlamaConfig(intermediate_size=48, num_key_value_heads=2, **text)
        )
    elif name == "t5":
        config = hf.T5Config(
            vocab_size=97,
            d_model=32,
            d_kv=8,
            d_ff=48,
            num_layers=2,
            num_heads=4,
            decoder_start_token_id=0,
            use_cache=False,
        )
        model = hf.T5ForConditionalGeneration(config)
    else:
        config = hf.ViTConfig(
            image_size=16, patch_size=4, intermediate_size=48, num_labels=5, **shape
        )
        model = hf.ViTForImageClassification(config)
        inputs = {"pixel_values": torch.randn(3, 3, 16, 16), "labels": torch.tensor([0, 4, 2])}
    return model.eval(), inputs


def assert_model_follows_eager(model, inputs, **options):
    compiled = torch.compile(model, backend="kintile", options={"strict": True, **options})
    names, weights = zip(*model.named_parameters(), strict=True)
    found, wanted = compiled(**inputs), model(**inputs)
    assert_near(found.logits, wanted.logits, 1e-4)
    assert_near(found.loss, wanted.loss, 1e-4)
    gradients = [
        torch.autograd.grad(x.loss, weights, materialize_grads=True) for x in (found, wanted)
    ]
    for name, ours, theirs in zip(names, *gradients, strict=True):
        assert_near(ours, theirs, 2e-4, floor=1e-3, name=name)


def strict(function, **options):
    return torch.compile(
        function, backend="kintile", options={"strict": True}, fullgraph=True, **options
    )


def assert_identical(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)
