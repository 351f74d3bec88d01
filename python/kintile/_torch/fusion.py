"""Sorts the nodes of an ATen graph: views, scalars, those that fuse, and those that are stored."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

# These define the operator, and fill the table.
from kintile._torch import autograd, index_rules, pointwise_rules, tensor_rules  # noqa: F401
from kintile._torch.builder import Builder, Index, Value, is_formula
from kintile._torch.random_numbers import is_seed
from kintile._torch.rules import Rule, TooSlow, dtype_of, overflows, rule_for
from kintile._torch.signature import TYPE_NAMES
from kintile._torch.sizes import Layout, plain
from kintile._torch.write_back import READS_OLD_INPUT, write_part

aten = torch.ops.aten
RUN = torch.ops.kintile.run.default

HIGHEST_RANK = 8
LONGEST_CHAIN = 40
MOST_REPEATED_OPS = 48

READ_STORAGE = aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter
WRITES = aten.slice_scatter, aten.select_scatter, aten.copy
EXTREMES = aten.amax, aten.amin, aten.max, aten.min
COMPARISONS = aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge


def is_one_of(node: Node, operations: tuple[Any, ...]) -> bool:
    return getattr(node.target, "overloadpacket", None) in operations


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def is_scalar(node: Node) -> bool:
    """A size, or arithmetic on sizes."""
    kinds = int | float | torch.SymInt | torch.SymFloat | torch.SymBool
    return isinstance(node.meta.get("val"), kinds) and (
        str(node.target).startswith("aten.sym_")
        or all(isinstance(other.meta.get("val"), kinds) for other in node.all_input_nodes)
    )


def is_view(node: Node) -> bool:
    """True if it is only new strides, which follow from sizes that are already known."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    if not getattr(node.target, "is_view", False) and node.target is not aten._unsafe_view.default:
        return False
    value, source = node.meta["val"], node.all_input_nodes[0].meta["val"]
    return not node.meta.get("unbacked_bindings") and all(
        part.dtype == source.dtype
        and part.layout == torch.strided
        and not (part.is_conj() or part.is_neg())
        for part in (source, *(value if isinstance(value, list | tuple) else [value]))
    )


def may_have_gaps(node: Node) -> bool:
    """A write gives its result the layout of its target, and in PyTorch a copy of its storage."""
    if not is_one_of(node, (*WRITES, aten.empty_strided)):
        return False
    source = node.all_input_nodes[0] if is_one_of(node, WRITES) else node
    return not Layout.of(source.meta["val"]).is_compact()


def may_overlap(node: Node) -> bool:
    return is_one_of(node, (aten.empty_strided,)) or 0 in Layout.of(node.meta["val"]).strides


def objection_to(node: Node, devices: set[str], reads_storage: bool) -> str | None:
    """Why PyTorch must run an operation."""
    rule = rule_for(node.target)
    if rule is None or not is_tensor(node):
        return "no rule translates it"
    for value in (other.meta["val"] for other in [node, *node.all_input_nodes]):
        if not isinstance(value, torch.Tensor):
            if not is_formula(plain(value)):
                return f"it takes the scalar {value}, which a kernel cannot work out"
        elif value.dtype not in TYPE_NAMES:
            return f"it uses {value.dtype}"
        elif value.device.type not in devices or value.layout != torch.strided:
            return f"it uses a {value.layout} tensor on {value.device.type}"
        elif value.device != node.meta["val"].device and "meta" not in devices:
            return f"it uses tensors on both {value.device} and {node.meta['val'].device}"
        elif value.is_neg():
            return "it uses a negated view"
        elif value.dim() > HIGHEST_RANK:
            return f"it uses a tensor of more than {HIGHEST_RANK} axes"
    if dtype_of(node) in (torch.float8_e4m3fn, torch.float8_e5m2):
        return "its result is an 8-bit float, whose overflow PyTorch treats in its own way"
    for value in (*node.args, *node.kwargs.values()):
        if isinstance(value, complex) or (isinstance(value, int) and value >= 2**63):
            return f"it takes the scalar {value}, which a kernel cannot hold"
    if overflows(node.target, *map_arg((node.args, node.kwargs), lambda other: other.meta["val"])):
        return "its constant overflows the tensor's type"
    if may_have_gaps(node) and (reads_storage or may_overlap(node)):
        return "its result may overlap itself, or have gaps that are read"
    return rule.objection(*node.args, **node.kwargs)


class Fusion:
    def __init__(self, graph: Graph, devices: set[str], strict: bool) -> None:
        self._strict = strict
        self.rules: dict[Node, Rule] = {}
        self.objections: dict[Node, str] = {}
        self.stored: set[Node] = set()
        self.cheap: dict[Node, int] = {}
        """The nodes that cost less to repeat than to store, and their sizes in operations."""
        self._bases: dict[Node, Node] = {}
        self._layouts: dict[Node, Layout] = {}
        self._reads_storage = any(is_one_of(node, READ_STORAGE) for node in graph.nodes)
        for node in graph.nodes:
            self._sort(node, devices)
        self._choose_stored(graph)

    def base_of(self, node: Node) -> Node:
        """The node whose memory a view would share."""
        return self._bases.get(node, node)

    def layout(self, node: Node) -> Layout:
        if node not in self._layouts:
            self._layouts[node] = Layout.of(node.meta["val"])
        return self._layouts[node]

    def element_of(self, builder: Builder, node: Node, index: Index) -> Value:
        return self.rules[node].apply(builder, node, index)

    def _has_absolute_offset(self, node: Node) -> bool:
        """What comes from outside may lie at another offset in its storage than was traced."""
        return (
            node.target is aten.as_strided.default
            and len(node.args) > 3
            and self.base_of(node.all_input_nodes[0]) not in self.rules
        )

    def _objection_to(self, node: Node, devices: set[str]) -> str | None:
        objection = objection_to(node, devices, self._reads_storage)
        # A strict caller would rather have a slow kernel than an error.
        return None if self._strict and isinstance(objection, TooSlow) else objection

    def _sort(self, node: Node, devices: set[str]) -> None:
        if node.op == "output" or (node.op == "call_function" and is_scalar(node)):
            return
        if self._has_absolute_offset(node) or is_seed(node):
            self.stored.add(node)
        elif node.op == "call_function" and is_view(node):
            self._bases[node] = self.base_of(node.all_input_nodes[0])
        elif node.op != "call_function" or node.target in (RUN, operator.getitem, write_part):
            self.stored.add(node)
        elif objection := self._objection_to(node, devices):
            self.objections[node] = str(objection)
            self.stored.add(node)
        else:
            self.rules[node] = rule_for(node.target)  # type: ignore[assignment]
            self._note_if_cheap(node)

    def _note_if_cheap(self, node: Node) -> None:
        """Masks and positions are, and so is all that depends on indices alone."""
        sources = [self.base_of(other) for other in node.all_input_nodes if is_tensor(other)]
        is_float = self.layout(node).dtype.is_floating_point
        if self.rules[node].kind not in ("pointwise", "access"):
            return
        if self.rules[node].kind == "access" and (is_float or node.target is not aten.index.Tensor):
            return
        if any(
            other not in self.cheap and (is_float or self.layout(other).dtype.is_floating_point)
            for other in sources
        ):
            return
        size = 1 + sum(self.cheap.get(other, 0) for other in sources)
        if size <= MOST_REPEATED_OPS:
            self.cheap[node] = size

    def _readers(self, node: Node) -> list[tuple[Node, Node]]:
        """Each operation that reads the node's elements, and the view that it reads."""
        found = []
        for user in node.users:
            if user in self._bases:
                found += self._readers(user)
            elif not is_scalar(user) and user.target is not aten._assert_tensor_metadata.default:
                found.append((user, node))
        return found

    def _must_be_stored_for(self, node: Node, reader: Node, view: Node) -> bool:
        if reader.target is RUN:
            return node not in self.cheap or self.layout(node).dtype != torch.bool
        kind = self.rules[reader].kind if reader in self.rules else "product"
        return kind == "product" or (kind == "access" and reader.args[0] is view)

    def _choose_stored(self, graph: Graph) -> None:
        """A node fuses if all that reads it is in one kernel. A product takes only an epilogue."""
        kernels: dict[Node, set[Node]] = {}
        depth: dict[Node, int] = {}
        is_epilogue: dict[Node, bool] = {}
        for node in reversed(graph.nodes):
            if node not in self.rules:
                continue
            readers = self._readers(node)
            own = set().union(*(kernels.get(reader, {reader}) for reader, _ in readers))
            depth[node] = 1 + max((depth.get(reader, 0) for reader, _ in readers), default=0)
            only_mapped = all(
                is_epilogue.get(reader, False) and element_count(reader) == element_count(node)
                for reader, _ in readers
            )
            if (
                any(self._must_be_stored_for(node, reader, view) for reader, view in readers)
                or (len(own) > 1 and node not in self.cheap)
                or (self.rules[node].kind == "product" and not only_mapped)
                or self.rules[node].kind == "scan"
                or node.meta.get(READS_OLD_INPUT)
                or is_tied(readers)
                or depth[node] > LONGEST_CHAIN
            ):
                self.stored.add(node)
                own, depth[node], only_mapped = {node}, 0, True
            kernels[node] = own
            is_epilogue[node] = only_mapped and self.rules[node].kind == "pointwise"


def is_tied(readers: list[tuple[Node, Node]]) -> bool:
    """A value that is compared with its own maximum must be computed once: sums round variously."""
    return all(
        any(is_one_of(reader, kind) for reader, _ in readers) for kind in (EXTREMES, COMPARISONS)
    )


def element_count(node: Node) -> Any:
    return plain(node.meta["val"].numel())
