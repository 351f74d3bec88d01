"""Writes only the part of a mutated input that changes, such as one more row of a cache.

AOTAutograd's graph makes a whole new tensor, and copies it over the input afterwards. Here the
graph writes the part into the input and returns that, which leaves the copy nothing to do.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from kintile._torch.sizes import Layout

aten = torch.ops.aten

# Marks a node that must run where it stands, as what it reads is overwritten later.
READS_OLD_INPUT = "kintile_reads_old_input"

VIEWS: dict[Any, str] = {aten.slice_scatter.default: "slice", aten.select_scatter.default: "select"}
INDEXED: dict[Any, str] = {
    aten.index_put.default: "index_put_",
    aten.index_copy.default: "index_copy_",
}

Call = tuple[str, Sequence[Any]]


def write_part(whole: Tensor, calls: Sequence[Call]) -> Tensor:
    """The last of the calls writes into the view that the others take."""
    part = whole
    for name, arguments in calls:
        part = getattr(aten, name)(part, *arguments)
    return whole


def is_view_of(view: Any, write: Node) -> bool:
    """True for the very part of its first operand that a scatter replaces."""
    packet = getattr(aten, VIEWS[write.target])
    return (
        getattr(view.target, "overloadpacket", None) is packet
        and view.args == (write.args[0], *write.args[2:])
        and not view.kwargs
    )


def calls_of(write: Node) -> tuple[list[Call], list[Node]]:
    """What does the same in place, and the nodes that this stands for, the last one first."""
    if write.target in INDEXED:
        return [(INDEXED[write.target], write.args[1:])], [write]
    view: Call = VIEWS[write.target], write.args[2:]
    source: Any = write.args[1]
    is_nested = is_write(source) or source.target is aten.copy.default
    if not (is_nested and len(source.users) == 1 and is_view_of(source.args[0], write)):
        return [view, ("copy_", [source])], [write]
    calls, nodes = (
        calls_of(source) if is_write(source) else ([("copy_", source.args[1:])], [source])
    )
    return [view, *calls], [write, *nodes]


def is_write(node: Any) -> bool:
    return node.target in (*VIEWS, *INDEXED) and not node.kwargs


def aliases_of(node: Node) -> set[Node]:
    found = {node}
    for user in node.users:
        is_view = getattr(user.target, "is_view", False) or user.target is aten._unsafe_view.default
        if (is_view or user.target is operator.getitem) and user.args[0] is node:
            found |= aliases_of(user)
    return found


def write_in_place(graph: Graph, source: Node, result: Node) -> None:
    """If `result` is `source` after some writes, and nothing needs a version after the next."""
    versions = [result]
    while is_write(versions[0]):
        versions.insert(0, versions[0].all_input_nodes[0])
    layout = Layout.of(source.meta["val"])
    if versions[0] is not source or len(versions) == 1:
        return
    if any(Layout.of(node.meta["val"]) != layout for node in versions):
        return
    aliases = [aliases_of(version) for version in versions]
    shared = set().union(*aliases)
    returned = torch.utils._pytree.tree_leaves(graph.output_node().args)
    if sum(isinstance(node, Node) and node in shared for node in returned) > 1:
        return
    writes = [calls_of(write) for write in versions[1:]]
    readers: list[Node] = []
    for own, (calls, nodes) in zip(aliases, writes, strict=False):
        readers += (others := {user for node in own for user in node.users} - own - set(nodes))
        operands = [x for x in torch.utils._pytree.tree_leaves(calls) if isinstance(x, Node)]
        if any(reader > nodes[0] for reader in others) or shared.intersection(operands):
            return
    for reader in readers:
        reader.meta[READS_OLD_INPUT] = True
    for calls, (write, *inner) in writes:
        write.target, write.args = write_part, (write.args[0], calls)
        for node in inner:
            graph.erase_node(node)


def write_back_in_place(graph: Graph, mutated: Mapping[int, int]) -> None:
    """`mutated` gives, by the position of an output, the input whose new value it is."""
    inputs = graph.find_nodes(op="placeholder")
    outputs: Any = graph.output_node().args[0]
    for output, source in mutated.items():
        write_in_place(graph, inputs[source], outputs[output])
