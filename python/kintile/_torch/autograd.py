"""Any kernel as one PyTorch operator, with derived gradients and tangents.

The operator takes a kernel's key; see _recipes.py.

Derivatives are registered as those of PyTorch's own operators are, one level at a time. With
`register_autograd` a tangent is dropped and `torch.func` is refused, and an `autograd.Function`
around the operator would be missing from traced graphs.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from kintile._recipes import derived_key, recipe_of
from kintile._runner import Runner
from kintile._torch.signature import Signature


@cache
def signature_of(key: str) -> Signature:
    return Signature(recipe_of(key).algorithm)


@cache
def runner_of(key: str) -> Runner:
    return Runner(recipe_of(key))


def params_of(names: str, values: Sequence[float]) -> dict[str, Any]:
    # PyTorch takes an empty list for one of tensors, so the first value is there to fill it.
    return dict(zip(names.splitlines(), values[1:], strict=True))


def params_for(key: str, names: str, values: Sequence[float]) -> tuple[str, list[float]]:
    """Without those that the kernel does not take."""
    taken = {param["name"] for param in signature_of(key).file["params"]}
    kept = {name: value for name, value in params_of(names, values).items() if name in taken}
    return "\n".join(kept), [0.0, *kept.values()]


LIBRARY = torch.library.Library("kintile", "FRAGMENT")
LIBRARY.define(
    "run(str key, Tensor[] inputs, str names, float[] values) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
run = torch.ops.kintile.run.default


def run_on_data(key: str, inputs: list[Tensor], names: str, values: list[float]) -> list[Tensor]:
    results = runner_of(key).kernel(inputs)(*inputs, **params_of(names, values))
    return list(results) if isinstance(results, tuple) else [results]


def run_on_shapes(key: str, inputs: list[Tensor], names: str, values: list[float]) -> list[Tensor]:
    return signature_of(key).empty_outputs(inputs, names.splitlines())


class KernelCall(_SingleLevelFunction):
    """Puts results that have been computed already into autograd's graph."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.key, ctx.params, ctx.is_split, results = call
        ctx.input_count = len(inputs)
        signature = signature_of(ctx.key)
        outputs = results[: len(signature.output_types)]
        ctx.outputs = [(output.shape, output.dtype) for output in outputs]
        ctx.float_outputs = signature.float_outputs
        ctx.save_for_backward(*inputs, *results[len(outputs) :])
        ctx.save_for_forward(*inputs)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        # Under checkpointing, the saved tensors may be unpacked only once.
        tensors = ctx.saved_tensors
        inputs, saved = tensors[: ctx.input_count], tensors[ctx.input_count :]
        wanted = [at for at, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        used = [at for at in ctx.float_outputs if given[at] is not None]
        arguments = [*inputs, *[given[at] for at in used]]
        if not used:
            return tuple(None for _ in ctx.needs_input_grad)
        if used != ctx.float_outputs:
            # Zeros for an unused output would give NaN wherever its derivative is infinite.
            key = derived_key(derived_key(ctx.key, "outputs", used), "whole", wanted)
            found = run(key, arguments, *params_for(key, *ctx.params))
        # What was saved has no derivative of its own, so a second one starts from the inputs.
        elif ctx.is_split and not torch.is_grad_enabled():
            found = run(derived_key(ctx.key, "backward", wanted), [*arguments, *saved], *ctx.params)
        else:
            found = run(derived_key(ctx.key, "whole", wanted), arguments, *ctx.params)
        gradients = dict(zip(wanted, found, strict=True))
        return None, *[gradients.get(at) for at in range(ctx.input_count)]

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        """A gradient is linear in its cotangents, so its gradient for them is the tangent."""
        ctx.is_split = False
        moving = {at: tangent for at, tangent in enumerate(given) if tangent is not None}
        # PyTorch has turned forward mode off, which would lose the tangents of outer transforms.
        with forward_ad._set_fwd_grad_enabled(True):
            inputs = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            floats = [ctx.outputs[at] for at in ctx.float_outputs]
            zeros = [inputs[0].new_zeros(shape, dtype=dtype) for shape, dtype in floats]
            tangents = [tangent.to(inputs[at].dtype) for at, tangent in moving.items()]
            gradient = derived_key(ctx.key, "whole", list(moving))
            key = derived_key(gradient, "whole", range(len(inputs), len(inputs) + len(zeros)))
            found = run(key, [*inputs, *zeros, *tangents], *ctx.params) if zeros else []
        results = dict(zip(ctx.float_outputs, found, strict=True))
        return tuple(results.get(at) for at in range(len(ctx.outputs)))


def run_with_derivatives(
    keys: torch.DispatchKeySet, key: str, inputs: list[Tensor], *params: Any
) -> list[Tensor]:
    wanted = [at for at, tensor in enumerate(inputs) if tensor.requires_grad]
    # The transforms of torch.func keep every gradient differentiable, so they use nothing saved.
    is_split = (
        bool(wanted and signature_of(key).float_outputs)
        and torch.is_grad_enabled()
        and not torch._C._are_functorch_transforms_active()
    )
    with torch._C._AutoDispatchBelowAutograd():
        results = run.redispatch(
            keys & torch._C._after_autograd_keyset,
            derived_key(key, "forward", wanted) if is_split else key,
            inputs,
            *params,
        )
    with enable_single_level_autograd_function():
        call = key, params, is_split, results
        return list(KernelCall.apply(call, *inputs))  # type: ignore[attr-defined]


LIBRARY.impl("run", torch.compiler.disable(run_on_data), "CompositeExplicitAutograd")
LIBRARY.impl("run", torch.compiler.disable(run_with_derivatives), "Autograd", with_keyset=True)
torch.library.register_fake(run, run_on_shapes, lib=LIBRARY)
