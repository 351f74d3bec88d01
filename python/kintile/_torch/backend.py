"""The `torch.compile` backend."""

from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from kintile import _core
from kintile._torch import flex, ready, routing
from kintile._torch.calls import narrowed
from kintile._torch.decompositions import decompositions
from kintile._torch.partition import partition
from kintile._torch.program import Options, Program
from kintile._torch.signature import DEVICE_TYPES, FLOAT_TYPES
from kintile._torch.strides import Example, is_row_major, laid_out_as
from kintile._torch.write_back import write_back_in_place


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Stands in for SDPA before autograd, which would take it apart."""

    def eagers() -> Tensor:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )

    tensors = [narrowed(tensor) for tensor in (query, key, value)]
    dtype = tensors[0].dtype
    heads = [tensor.shape[-3] if tensor.dim() > 2 else 1 for tensor in tensors]
    if (
        dtype not in FLOAT_TYPES
        or any(x.dtype != dtype or x.device.type not in DEVICE_TYPES for x in tensors)
        or heads[1] != heads[2]
        or not (heads[0] == heads[1] or heads[1] == 1 or enable_gqa)
        or not 0 <= dropout_p < 1
    ):
        return eagers()
    with disable_proxy_modes_tracing():
        wanted = Example.of(eagers())
    mask = None if attn_mask is None else narrowed(attn_mask)
    if mask is not None and mask.dtype not in (torch.bool, dtype):
        # The kernel's float inputs share one type, and an f32 mask must not be rounded.
        *tensors, mask = (tensor.float() for tensor in (*tensors, mask))
    q, k, v = tensors
    # The rate is part of the kernel, so it may not stay a symbol.
    rate = float(dropout_p)
    result = ready.attention(q, k, v, mask, bool(is_causal), scale, None, None, dropout=rate)
    return laid_out_as(result.to(dtype), wanted)


def with_our_attention(function: Any) -> Any:
    """A copy of a function of PyTorch's that Dynamo does not look into."""
    names = {**function.__globals__, "scaled_dot_product_attention": attention}
    copy = FunctionType(function.__code__, names, None, function.__defaults__)
    names[function.__name__] = copy
    return copy


STAND_INS: dict[Any, Any] = {
    F.scaled_dot_product_attention: attention,
    F.multi_head_attention_forward: with_our_attention(F.multi_head_attention_forward),
}


def written_back(name: str) -> Callable[..., Tensor]:
    def in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return x.copy_(getattr(x.clone(), name)(*args, **kwargs))

    return in_place


# AOTAutograd makes each of these functional, and the tensor then takes that result's strides.
LOSE_STRIDES = """
    addbmm_ addmm_ addr_ baddbmm_ cumprod_ cumsum_ index_add_ index_copy_ index_fill_ index_reduce_
    masked_fill_ masked_scatter_ renorm_ scatter_ scatter_add_ scatter_reduce_ tril_ triu_
"""


def stand_in(node: Node) -> None:
    if node.target is torch.ops.higher_order.flex_attention:
        flex.stand_in(node)
    elif node.op == "call_function":
        node.target = STAND_INS.get(node.target, node.target)
    elif node.op == "call_method" and node.target in LOSE_STRIDES.split():
        changed = node.all_input_nodes[0].meta.get("example_value")
        if not is_row_major(changed):
            node.op, node.target = "call_function", written_back(str(node.target))


def with_writes_in_place(module: GraphModule) -> GraphModule:
    """For a graph that has no backward pass, which might need an input's old value."""
    call: Any = torch._guards.TracingContext.get().fw_metadata
    # The tokens of effects, and the parts of tensor subclasses, would shift the positions.
    if not call.tokens and len(module.graph.find_nodes(op="placeholder")) == len(call.input_info):
        write_back_in_place(module.graph, dict(enumerate(call.mutated_inp_runtime_indices)))
    return module


def compile_graph(module: GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    for part in module.modules():
        if isinstance(part, GraphModule):
            for node in part.graph.nodes:
                stand_in(node)
            part.recompile()
    compiler = aot_autograd(
        fw_compiler=lambda graph, _: Program(graph, options),
        inference_compiler=lambda graph, _: Program(with_writes_in_place(graph), options),
        decompositions=decompositions(may_run=not options.shapes_only)
        | routing.transformers_decompositions(),
        partition_fn=partition,
    )
    return compiler(module, inputs)


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    given = dict(options or {})
    if unknown := set(given) - {"machine", "strict"}:
        raise ValueError(
            f"kintile has no option {min(unknown)!r}; its options are machine and strict"
        )
    if mode not in (None, "default"):
        raise ValueError(f"kintile has no mode {mode!r}")
    machine = _core.to_machine(given["machine"]) if given.get("machine") else None
    return compile_graph(module, inputs, Options(machine, bool(given.get("strict"))))


def run_on_shapes(
    model: Callable[..., Any], machine: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    mesh = _core.to_machine(machine)
    if not _core.is_emulated(mesh):
        raise ValueError(f"the {mesh.name} is not emulated; name a mesh machine")
    options = Options(mesh, shapes_only=True)

    def call() -> Any:
        return model(*args, **kwargs)

    # Dynamo keeps what it compiles with the code object, and gives up on one after a few times.
    call.__code__ = call.__code__.replace()
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=256):
        torch.compile(
            call,
            backend=lambda module, inputs: compile_graph(module, inputs, options),
            dynamic=False,
        )()
