"""Whole models at their real widths, with few layers and random weights."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import limits
import torch
import transformers as hf
from case import Case
from torch import Tensor

Inputs = dict[str, Tensor]
TOKENS, PROMPT, NEW_TOKENS = 512, 64, 16


def tokens(config: Any, batch: int, length: int) -> Inputs:
    ids = torch.randint(3, config.vocab_size, (batch, length))
    return {"input_ids": ids, "labels": ids}


def images(batch: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, 224, 224), "labels": torch.arange(batch) % 2}


def llama() -> tuple[Any, Inputs]:
    """TinyLlama 1.1B, with 2 of its 22 layers."""
    config = hf.LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_key_value_heads=4,
        num_hidden_layers=2,
        use_cache=False,
    )
    return hf.LlamaForCausalLM(config), tokens(config, 1, TOKENS)


def bert() -> tuple[Any, Inputs]:
    """BERT-base, with 4 of its 12 layers."""
    config = hf.BertConfig(num_hidden_layers=4)
    return hf.BertForSequenceClassification(config), tokens(config, 4, 256)


def vit() -> tuple[Any, Inputs]:
    """ViT-B/16, with 4 of its 12 layers."""
    return hf.ViTForImageClassification(hf.ViTConfig(num_hidden_layers=4)), images(4)


def resnet() -> tuple[Any, Inputs]:
    """ResNet-50, with two blocks in each stage."""
    return hf.ResNetForImageClassification(hf.ResNetConfig(depths=[2] * 4)), images(4)


def mixtral() -> tuple[Any, Inputs]:
    """Granite 3.0 1B-A400M's widths, with 2 of its 24 layers."""
    config = hf.MixtralConfig(
        hidden_size=1024,
        intermediate_size=512,
        num_local_experts=32,
        num_experts_per_tok=8,
        num_attention_heads=16,
        num_hidden_layers=2,
        use_cache=False,
    )
    return hf.MixtralForCausalLM(config), tokens(config, 1, TOKENS)


def mamba() -> tuple[Any, Inputs]:
    """Mamba 130M, with 2 of its 24 layers."""
    config = hf.MambaConfig(num_hidden_layers=2, use_cache=False)
    return hf.MambaForCausalLM(config), tokens(config, 4, 32)


def infer(model: Any, inputs: Inputs) -> Any:
    """A language model gives logits for its last token alone, as in a prefill."""
    options = {"logits_to_keep": 1} if model.can_generate() else {}
    with torch.no_grad():
        return model(
            **{name: x for name, x in inputs.items() if name != "labels"}, **options
        ).logits


def train(model: Any, inputs: Inputs) -> Any:
    """Both passes, and no optimiser. Returns the loss, and a gradient of the first layers."""
    weights = list(model.parameters())
    loss = model(**inputs).loss
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    return loss.detach(), [x for x in gradients if x.dim() > 1][1]


def generate(model: Any, inputs: Inputs) -> Any:
    """Returns the logits of the first new token: later ones follow from rounding."""
    return model.generate(
        inputs["input_ids"][:, :PROMPT],
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        use_cache=True,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    ).logits[0]


@dataclass
class Job:
    make: Callable[[], tuple[Any, Inputs]]
    run: Callable[[Any, Inputs], Any]
    dtype: torch.dtype = torch.float32
    """A training step keeps f32 weights, and takes bf16 through autocast."""
    f32_tolerance: float = 1e-3

    def prepare(self) -> tuple[Any, Inputs]:
        torch.manual_seed(0)
        model, inputs = self.make()
        model.train(self.run is train)
        if self.run is not train:
            model.to(self.dtype)
            inputs = {
                name: x.to(self.dtype) if x.is_floating_point() else x for name, x in inputs.items()
            }
        return model, inputs

    def call(self, model: Any, inputs: Inputs) -> Any:
        with torch.autocast("cpu", enabled=self.run is train and self.dtype != torch.float32):
            return self.run(model, inputs)

    def exact(self, model: Any, inputs: Inputs) -> Any:
        wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
        twin = copy.deepcopy(model).double()
        # PyTorch's grouped product takes no float64.
        twin.set_experts_implementation("eager")
        return self.run(twin, wide)


def compiled(model: Any, backend: str) -> Any:
    """It shares the weights. `generate` calls `forward`, so that is what is compiled."""
    twin = copy.copy(model)
    twin.forward = torch.compile(model.forward, backend=backend)
    return twin


def case_of(job: Job) -> Iterator[Case]:
    torch.compiler.reset()
    model, inputs = job.prepare()
    is_narrow = job.dtype != torch.float32
    streamed = [x.weight for x in model.modules() if isinstance(x, torch.nn.Linear)]
    yield Case(
        f"{job.make.__name__} {job.run.__name__} {str(job.dtype).removeprefix('torch.')}",
        partial(job.call, compiled(model, "kintile"), inputs),
        partial(job.exact, model, inputs),
        lambda: {
            "eager": partial(job.call, model, inputs),
            "Inductor": partial(job.call, compiled(model, "inductor"), inputs),
        },
        limits.roofline(0, *streamed * NEW_TOKENS) if job.run is generate else {},
        tolerance=5e-2 if is_narrow else job.f32_tolerance,
    )


JOBS = {
    "llama_prefill": Job(llama, infer),
    "llama_prefill_bf16": Job(llama, infer, torch.bfloat16),
    "llama_training": Job(llama, train),
    "llama_training_bf16": Job(llama, train, torch.bfloat16),
    "llama_generate_bf16": Job(llama, generate, torch.bfloat16),
    "bert": Job(bert, infer),
    "bert_bf16": Job(bert, infer, torch.bfloat16),
    "vit": Job(vit, infer),
    "vit_bf16": Job(vit, infer, torch.bfloat16),
    "resnet": Job(resnet, infer),
    # Rounding moves some ReLUs across zero, so eager's own gradient is 0.7% from float64's.
    "resnet_training": Job(resnet, train, f32_tolerance=2e-2),
    "mixtral": Job(mixtral, infer),
    "mixtral_training": Job(mixtral, train),
    "mamba": Job(mamba, infer),
    "mamba_training": Job(mamba, train),
}
ROWS: dict[str, Callable[[], Iterator[Case]]] = {
    name: partial(case_of, job) for name, job in JOBS.items()
}
