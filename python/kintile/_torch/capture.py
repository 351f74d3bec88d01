"""The PyTorch front end to graphs. Each ATen operation is one step, and the graph's passes fuse."""

import functools
import json
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from kintile import _core as kt
from kintile._graphs.calls import MOST_CONSTANT_ELEMENTS, FlatFunction
from kintile._recipes import recipe_of
from kintile._torch import autograd, opaque, routing
from kintile._torch.backend import attention
from kintile._torch.builder import SYMBOLIC, NeedsStoring, View, build_kernel
from kintile._torch.decompositions import decompositions
from kintile._torch.fusion import RUN, Fusion, is_scalar, is_tensor
from kintile._torch.signature import TYPE_NAMES
from kintile._torch.sizes import Layout, Size, plain

aten = torch.ops.aten

FORMULAS: dict[Any, Callable[..., Any]] = SYMBOLIC | {
    sympy.Mod: operator.mod,
    sympy.Pow: operator.pow,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
}


class Flat(torch.nn.Module):
    def __init__(self, flat: FlatFunction) -> None:
        super().__init__()
        self.flat, self.inner = flat, getattr(flat.function, "__self__", flat.function)

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        return self.flat(*tensors)


def exported(flat: FlatFunction) -> Any:
    """The axes that `torch._dynamo.mark_dynamic` has marked become symbols."""
    marks = [getattr(example, "_dynamo_dynamic_indices", ()) for example in flat.examples]
    symbols = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in marks)
    # A graph takes each input as a dense array of its own.
    examples = tuple(torch.as_tensor(x).detach().clone().contiguous() for x in flat.examples)
    with torch.no_grad():
        program = torch.export.export(
            Flat(flat), examples, dynamic_shapes=(symbols,) if any(marks) else None, strict=False
        )
        for module in program.graph_module.modules():
            for node in module.graph.find_nodes(
                op="call_function", target=aten.scaled_dot_product_attention.default
            ):
                node.target = attention
            module.recompile()
        table = decompositions(may_run=False) | routing.transformers_decompositions()
        return program.run_decompositions(
            torch.export.default_decompositions().materialize() | table
        )


class Writer:
    def __init__(self, flat: FlatFunction, program: Any) -> None:
        self.flat, self.program = flat, program
        self.builder = kt.GraphBuilder(flat.name)
        self.fusion = Fusion(program.graph, {"cpu", "meta"}, strict=False)
        self.fusion.stored.update(self.fusion.rules)
        self.weights: dict[str, Tensor] = {}
        self.symbols: dict[Any, kt.Expr] = {}
        self.buffers: dict[Any, int] = {}
        self.names: dict[str, str] = {}
        """The graph's name for each of the program's inputs."""

    def size(self, size: Size) -> Any:
        if not isinstance(size, sympy.Basic) or size.is_Integer:
            return int(size)
        if size in self.symbols:
            return self.symbols[size]
        if size.func not in FORMULAS:
            raise NotImplementedError(
                f"a size or a condition on sizes is {size}, which a graph cannot hold"
            )
        parts = [self.size(part) for part in size.args]
        return functools.reduce(FORMULAS[size.func], parts[1:], kt.constant(parts[0]))

    def view(self, buffer: int, layout: Layout) -> tuple[Any, ...]:
        shape, strides = map(self.size, layout.shape), map(self.size, layout.strides)
        return buffer, self.size(layout.offset), list(shape), list(strides)

    def view_of_node(self, node: Node) -> tuple[Any, ...]:
        base, own = self.fusion.base_of(node), self.fusion.layout(node)
        offset = plain(own.offset - self.fusion.layout(base).offset)
        return self.view(self.buffers[base], Layout(own.shape, own.strides, offset, own.dtype))

    def view_for_kernel(self, view: View) -> tuple[Any, ...]:
        key = view if view.source == "range" else view.source
        if key == "extent" and key not in self.buffers:
            self.buffers[key] = self.builder.constant("extent", torch.zeros(1, dtype=torch.bool))
        if key not in self.buffers:
            self.buffers[key] = self.builder.computed(
                "range", "int64", [self.size(view.layout.shape[0])]
            )
            index, result = kt.Dim("index"), kt.Func("result")
            result[index] = index
            extent = self.view_for_kernel(
                View("extent", Layout(view.layout.shape, (0,), 0, torch.bool))
            )
            algorithm = kt.Algorithm("arange", [kt.Input("x", index, dtype="bool")], [result])
            self.builder.kernel(
                algorithm, [extent], [self.view(self.buffers[key], view.layout)], {}
            )
        return self.view(self.buffers[key], view.layout)

    def type_of(self, example: Tensor) -> str:
        if example.dtype not in TYPE_NAMES and example.dtype != torch.float64:
            raise NotImplementedError(
                f"it has a tensor of {example.dtype}, which a graph cannot hold"
            )
        return TYPE_NAMES.get(example.dtype, "f64")

    def new(self, key: Any, name: str, example: Tensor) -> tuple[Any, ...]:
        own = Layout.of(example)
        last = sum((size - 1) * stride for size, stride in zip(own.shape, own.strides, strict=True))
        length = 0 if 0 in own.shape else plain(last + 1)
        self.buffers[key] = self.builder.computed(name, self.type_of(example), [self.size(length)])
        return self.view(self.buffers[key], Layout(own.shape, own.strides, 0, own.dtype))

    def add_argument(self, node: Node, entry: Any, paths: list[str]) -> None:
        example: Any = node.meta["val"]
        if not is_tensor(node):
            raise NotImplementedError(
                f"it takes {entry.kind.name.lower()}, which a graph cannot hold"
            )
        for size in example.shape:
            if isinstance(symbol := plain(size), sympy.Symbol) and symbol not in self.symbols:
                self.symbols[symbol] = self.builder.symbol(f"s{len(self.symbols)}", size.node.hint)
        dtype, shape = self.type_of(example), [self.size(plain(size)) for size in example.shape]
        if entry.kind == InputKind.USER_INPUT:
            name = self.names[node.name] = paths.pop(0)
            buffer = self.builder.input(name, dtype, shape)
        else:
            name = self.names[entry.target] = entry.target.removeprefix("inner.")
            is_state = entry.target in self.program.state_dict
            tensor = (self.program.state_dict if is_state else self.program.constants)[entry.target]
            is_changed = entry.target in self.program.graph_signature.buffers_to_mutate.values()
            if (
                is_state
                or is_changed
                or tensor.is_meta
                or example.requires_grad
                or tensor.numel() > MOST_CONSTANT_ELEMENTS
            ):
                self.weights[name] = tensor
                buffer = self.builder.weight(name, dtype, shape)
            else:
                buffer = self.builder.constant(name, tensor)
        self.buffers[node] = buffer
        if not example.is_contiguous():
            self.relay(node, example)

    def relay(self, node: Node, example: Tensor) -> None:
        """A weight comes in dense, and gets the strides that it was traced with."""
        dims = [kt.Dim(f"d{axis}") for axis in range(example.dim())]
        source, result = kt.Input("x", *dims, dtype=self.type_of(example)), kt.Func("result")
        result[tuple(dims)] = kt.cast(source[tuple(dims)], self.type_of(example))
        dense = self.view(self.buffers[node], Layout.of(torch.empty(example.shape, device="meta")))
        target = self.new(node, node.name, example)
        self.builder.kernel(kt.Algorithm("copy", [source], [result]), [dense], [target], {})

    def add_kernel(self, node: Node) -> None:
        self.new(node, node.name, node.meta["val"])
        if 0 in self.fusion.layout(node).shape:
            return
        built = build_kernel(self.fusion, node)
        assert not isinstance(built, NeedsStoring), "every node is stored"
        algorithm, views, target = built
        inputs = [self.view_for_kernel(view) for view in views]
        self.builder.kernel(algorithm, inputs, [self.view_for_kernel(target)], {})

    def results_of(self, node: Node) -> list[Any]:
        value = node.meta.get("val")
        if isinstance(value, Tensor):
            return [self.new(node, node.name, value)]
        if any(not isinstance(x, Tensor | None) for x in pytree.tree_leaves(value)):
            raise NotImplementedError("it reads a number out of a tensor, which a graph cannot do")
        pairs = enumerate(value or ())
        return [self.new((node, at), f"{node.name}.{at}", x) for at, x in pairs if x is not None]

    def add_run(self, node: Node) -> None:
        arguments: Any = node.args
        key, tensors, names, values = arguments
        if any(isinstance(value, Node) for value in values):
            raise NotImplementedError("a kernel's param is a symbol, which a graph cannot hold")
        inputs, params = list(map(self.view_of_node, tensors)), autograd.params_of(names, values)
        self.builder.kernel(recipe_of(key).algorithm, inputs, self.results_of(node), params)

    def add_call(self, node: Node) -> None:
        if not isinstance(node.target, torch._ops.OpOverload):
            raise NotImplementedError("it is no operator that a graph can call")
        if node.meta.get("unbacked_bindings"):
            raise NotImplementedError("its result depends on data for its shape or as a number")
        tensors = [other for other in node.all_input_nodes if is_tensor(other)]
        places = {id(tensor): at for at, tensor in enumerate(tensors)}
        encoded = functools.partial(opaque.encoded, place_of=lambda value: places.get(id(value)))
        arguments = encoded(node.args), {key: encoded(part) for key, part in node.kwargs.items()}
        inputs = list(map(self.view_of_node, tensors))
        self.builder.call(str(node.target), json.dumps(arguments), inputs, self.results_of(node))

    def add(self, node: Node) -> None:
        if self.fusion.base_of(node) is not node or is_scalar(node) or node.op == "get_attr":
            return
        if node in self.fusion.rules:
            self.add_kernel(node)
        elif node.target is operator.getitem:
            self.buffers[node] = self.buffers[node.args]
        elif node.target is RUN:
            self.add_run(node)
        elif node.target is aten._assert_scalar.default:
            self.require(plain(node.args[0]))
        elif node.target is not aten._assert_tensor_metadata.default:
            self.add_call(node)

    def require(self, condition: Any) -> None:
        if condition is not True and condition is not sympy.true:
            self.builder.require(self.size(condition))

    def add_requirements(self) -> None:
        """The trace holds only where all that PyTorch assumed of the symbols does."""
        for symbol, size in self.symbols.items():
            limits = self.program.range_constraints[symbol]
            self.builder.require(size >= max(int(limits.lower), 2))
            if isinstance(limits.upper, sympy.Integer):
                self.builder.require(size <= int(limits.upper))
        examples = [node.meta["val"] for node in self.program.graph.find_nodes(op="placeholder")]
        sizes: list[Any] = [
            size for x in examples for size in x.shape if isinstance(size, torch.SymInt)
        ]
        for guard in sizes[0].node.shape_env.guards if sizes else ():
            self.require(sizes[0].node.shape_env.replace(guard.expr))

    def write(self) -> kt.Graph:
        signature, paths = self.program.graph_signature, list(self.flat.paths)
        specs = iter(signature.input_specs)
        *nodes, output = self.program.graph.nodes
        for node in nodes:
            try:
                if node.op == "placeholder":
                    self.add_argument(node, next(specs), paths)
                else:
                    self.add(node)
            except NotImplementedError as error:
                raise NotImplementedError(f"{self.flat.name}: {node.target}: {error}") from None
        self.add_requirements()
        results, changes = [], []
        for node, entry in zip(output.args[0], signature.output_specs, strict=True):
            if entry.kind == OutputKind.USER_OUTPUT:
                results.append(self.view_of_node(node))
            else:
                changes.append(self.view_of_node(node))
                self.flat.convention.writes.append(self.names[entry.target])
        return self.builder.finish(results + changes, self.flat.convention.text())


def graph_of(flat: FlatFunction) -> tuple[kt.Graph, dict[str, Any]]:
    writer = Writer(flat, exported(flat))
    return writer.write(), writer.weights
