"""Turns a PyTorch function of single numbers, such as a `score_mod`, into a formula."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from kintile import _core as kt
from kintile._torch.builder import Builder, Index, Value
from kintile._torch.decompositions import decompositions
from kintile._torch.fusion import is_view, objection_to
from kintile._torch.rules import rule_for
from kintile._torch.signature import TYPE_NAMES
from kintile._torch.sizes import Layout, plain, typical

aten = torch.ops.aten


class UntranslatableError(Exception):
    pass


class ElementBuilder(Builder):
    """Each node is one number, but for the tensors that the function captured and their parts."""

    def __init__(self, module: GraphModule, given: Sequence[Value]) -> None:
        super().__init__(self, None, {})  # type: ignore[arg-type]
        self.module = module
        self.given = dict(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))

    def layout(self, node: Node) -> Layout:
        return Layout.of(node.meta["val"])

    def nonzero(self, divisor: Value) -> Value:
        return divisor

    def read(self, node: Node, index: Index) -> Value:
        if node not in self._values:
            self._values[node] = self._element(node, [0] * len(self.shape(node)))
        return self._values[node]

    def _element(self, node: Any, index: list[Any]) -> Value:
        """A position of `index` is a number or a node, and may count from the end."""
        if isinstance(source := self.given.get(node), kt.Input):
            return source[tuple(map(self._position, index, source.dims))]
        if node in self.given:
            return self.given[node]
        if node.target is aten.select.int:
            x, axis, place = node.args
            axis %= len(index) + 1
            return self._element(x, [*index[:axis], place, *index[axis:]])
        if node.target is aten.index.Tensor and not any(x and self.shape(x) for x in node.args[1]):
            others = iter(index)
            return self._element(
                node.args[0], [x or next(others) for x in node.args[1]] + [*others]
            )
        value = node.meta["val"]
        if value.numel() != 1:
            raise UntranslatableError(f"{node.target} gives more than one number")
        if node.op == "get_attr":
            return kt.cast(getattr(self.module, node.target).item(), TYPE_NAMES[value.dtype])
        if is_view(node) and node.args[0].meta["val"].numel() == 1:
            return self.read(node.args[0], [])
        rule = rule_for(node.target)
        if (
            not rule
            or rule.kind != "pointwise"
            or objection_to(node, {"cpu", "cuda", "meta"}, False)
        ):
            raise UntranslatableError(f"no rule for single numbers translates {node.target}")
        return kt.cast(rule.apply(self, node, self.new_index(value.shape)), TYPE_NAMES[value.dtype])

    def _position(self, place: Any, dim: kt.Dim) -> Value:
        if isinstance(place, int):
            return dim.size + place if place < 0 else place
        position = self.read(place, [])
        if place in self.given and not isinstance(self.given[place], kt.Input):
            return position
        return kt.select(position < 0, position + dim.size, position)


def input_for(name: str, example: Any) -> kt.Input:
    """A number that varies between calls is passed as a tensor with no axes."""
    if not isinstance(example, torch.Tensor):
        return kt.Input(
            name, dtype="f32" if isinstance(example, float | torch.SymFloat) else "int64"
        )
    if example.dtype not in TYPE_NAMES:
        raise UntranslatableError(f"it captures a tensor of {example.dtype}")
    dims = [kt.Dim(f"{name}_{axis}") for axis in range(example.dim())]
    return kt.Input(name, *dims, dtype=TYPE_NAMES[example.dtype])


def formula_of(function: GraphModule, arguments: Sequence[Value], device: torch.device) -> Value:
    """`function` is Dynamo's. An argument is a float formula, a dim, or the Input of a capture."""
    for node in function.graph.nodes:
        # The trace below fixes sizes, which must then not reach a value.
        if isinstance(node.meta.get("example_value"), torch.SymInt) and any(
            torch.is_tensor(other.meta.get("example_value")) for other in node.all_input_nodes
        ):
            raise UntranslatableError("it reads a size or a number from a tensor")
    examples = []
    with torch._guards.tracing(None), FakeTensorMode(allow_non_fake_inputs=True):
        for node, argument in zip(
            function.graph.find_nodes(op="placeholder"), arguments, strict=True
        ):
            example = node.meta["example_value"]
            if isinstance(argument, kt.Input) and torch.is_tensor(example):
                shape, dtype = (
                    [
                        max(typical(plain(size)), 2) if isinstance(size, torch.SymInt) else size
                        for size in example.shape
                    ],
                    example.dtype,
                )
            else:
                is_float = isinstance(example, float | torch.SymFloat) or isinstance(
                    argument, kt.Expr
                )
                shape, dtype = [], torch.float32 if is_float else torch.int64
            examples.append(torch.empty(shape, dtype=dtype, device=device))

        def indexing(*values: torch.Tensor) -> Any:
            with TransformGetItemToIndex():
                return function(*values)

        with torch.no_grad():
            module = make_fx(indexing, decompositions(may_run=False))(*examples)
    (result,) = module.graph.output_node().all_input_nodes
    values = [kt.cast(x, "int64") if isinstance(x, kt.Dim) else x for x in arguments]
    return ElementBuilder(module, values).read(result, [])
