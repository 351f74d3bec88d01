"""Splits a joint graph into its two passes, saving whatever would not come out the same twice."""

import operator
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from kintile._torch.fusion import is_view
from kintile._torch.rules import dtype_of, rule_for

aten = torch.ops.aten


def is_float(value: Any) -> bool:
    return (dtype := dtype_of(value)) is not None and dtype.is_floating_point


def draws(node: Node) -> bool:
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    return torch.Tag.nondeterministic_seeded in getattr(source.target, "tags", ())


def sums_behind_ties(joint: GraphModule) -> set[Node]:
    """The gradient of a maximum looks for the terms that equal it, but the order of a sum, and so
    its rounding, depends on the kernel that it is in."""
    ties = joint.graph.find_nodes(op="call_function", target=aten.eq.Tensor)
    open_nodes = [side for tie in ties if all(map(is_float, tie.args)) for side in tie.args]
    seen, sums = set(open_nodes), set()
    while open_nodes:
        node = open_nodes.pop()
        rule = rule_for(node.target)
        if rule and rule.kind in ("reduction", "product") and is_float(node):
            sums.add(node)
        elif rule or is_view(node):
            open_nodes += set(node.all_input_nodes) - seen
            seen.update(node.all_input_nodes)
    return sums


def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    redrawn = {node for node in joint.graph.nodes if draws(node) and must_recompute(node)}
    for node in redrawn | sums_behind_ties(joint):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, *args, **kwargs)
