"""Turns an ATen graph into steps: kernels, and PyTorch's own calls for what no rule translates."""

import logging
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from kintile import _core
from kintile._model_report import RECORDING
from kintile._recipes import recipe_of
from kintile._runner import is_gpu
from kintile._torch import autograd
from kintile._torch.builder import NeedsStoring, View, build_kernel, define_input
from kintile._torch.fusion import RUN, Fusion, is_scalar, is_tensor
from kintile._torch.sequences import actions_of
from kintile._torch.sizes import Layout, evaluator, plain
from kintile._torch.steps import (
    Getter,
    Launch,
    State,
    Step,
    allocator,
    launcher_of,
    launching,
    receivers,
    viewer,
)

log = logging.getLogger("kintile")

Built = TypeVar("Built")


@dataclass(frozen=True)
class Options:
    machine: _core.Machine | None
    """With None, kernels run where their tensors are."""
    strict: bool = False
    shapes_only: bool = False


def devices_for(graph: Graph, options: Options) -> set[str]:
    """The kinds of device whose operations become kernels."""
    if options.shapes_only:
        return {"cpu", "meta"}
    may_use_gpu = options.machine is None or is_gpu(options.machine)
    uses_gpu = any(is_tensor(node) and node.meta["val"].is_cuda for node in graph.nodes)
    return {"cuda" if may_use_gpu and uses_gpu else "cpu"}


def is_empty_workspace(node: Node) -> bool:
    """What is left of cuDNN's batch norm, once it is decomposed."""
    value = node.meta["val"]
    is_bytes = is_tensor(node) and value.is_cuda and value.dtype == torch.uint8
    return is_bytes and list(map(plain, value.shape)) == [0]


def result_key(run: Any, position: Any) -> Any:
    """The first node that takes this result of a kernel, if there is any."""
    return next((user for user in run.users if user.args[1] == position), (run, position))


class Program:
    def __init__(self, module: GraphModule, options: Options) -> None:
        # PyTorch then passes one list, and empties it, so that inputs can be freed early.
        self._boxed_call = True
        self.module, self.options = module, options
        self.fusion = Fusion(module.graph, devices_for(module.graph, options), options.strict)
        self.steps: list[Step] = []
        self.done: set[Node] = set()
        self._refuse_or_list_fallbacks()
        nodes = list(module.graph.nodes)
        self.inputs = [
            receivers(node, node.meta.get("val")) for node in nodes if node.op == "placeholder"
        ]
        for node in nodes:
            if node in self.fusion.stored and node.op != "placeholder":
                self._add(node)
        self.results = self._getter(nodes[-1].args[0])
        steps = list(zip(self.steps, self._last_uses(nodes[-1]), strict=True))
        self.actions = actions_of(steps, options.shapes_only)

    def __call__(self, arguments: list[Any]) -> Any:
        state = State(self.options.shapes_only)
        for phase in 0, 1:
            for receiver, argument in zip(self.inputs, arguments, strict=True):
                receiver[phase](state, argument)
        arguments.clear()
        with torch.no_grad():
            for action in self.actions:
                action(state)
            return self.results(state)

    def _is_listed(self, node: Node) -> bool:
        """Assertions, reads of a scalar and empty workspaces compute nothing."""
        return (
            node in self.fusion.objections
            and node.meta.get("val") is not None
            and not is_empty_workspace(node)
            and not str(node.target).startswith("aten._local_scalar")
        )

    def _refuse_or_list_fallbacks(self) -> None:
        listed = {
            f"{node.target}: {why}": None
            for node, why in self.fusion.objections.items()
            if self._is_listed(node)
        }
        if listed and self.options.strict:
            raise NotImplementedError(
                "kintile is strict, and cannot translate " + "; ".join(listed)
            )
        for line in listed:
            log.warning("kintile leaves to PyTorch %s", line)

    def _last_uses(self, output: Node) -> list[list[Any]]:
        seen = set(map(self.fusion.base_of, output.all_input_nodes))
        freed = []
        for step in reversed(self.steps):
            freed.append([key for key in step.reads if key not in seen])
            seen.update(step.reads)
        return freed[::-1]

    def _view_of(self, node: Node) -> View:
        base = self.fusion.base_of(node)
        self._add(base)
        own = self.fusion.layout(node)
        offset = plain(own.offset - self.fusion.layout(base).offset)
        return View(base, Layout(own.shape, own.strides, offset, own.dtype))

    def _node_getter(self, node: Node) -> Getter:
        if node.op == "call_function" and is_scalar(node):
            value = evaluator(plain(node))
            return lambda state: value(state.symbols)
        if self.fusion.base_of(node) is not node:
            view = viewer(self._view_of(node), node.meta["val"].device)
            # Autograd would refuse to let the caller change a view in place.
            return lambda state: view(state).detach()
        self._add(node)
        return lambda state: state.originals.get(node, state.values[node])

    def _getter(self, arguments: Any) -> Getter:
        """For nodes, however they are nested among other arguments."""
        getters: dict[Node, Getter] = {}
        map_arg(arguments, lambda node: getters.setdefault(node, self._node_getter(node)))  # type: ignore[arg-type,return-value]
        return lambda state: map_aggregate(
            arguments, lambda part: getters[part](state) if isinstance(part, Node) else part
        )

    def _fusing(self, build: Callable[[], Built | NeedsStoring]) -> Built:
        """Stores each node that cannot be fused, and builds again."""
        while isinstance(built := build(), NeedsStoring):
            self._add(built.node)
        return built

    def _add(self, node: Node) -> None:
        if node.target is operator.getitem and node.all_input_nodes[0].target is RUN:
            self._add(node.all_input_nodes[0])
        if node in self.done or node.op == "placeholder":
            return
        self.done.add(node)
        self.fusion.stored.add(node)
        if node in self.fusion.rules:
            self._add_kernel(node)
        elif node.target is RUN:
            self._add_run(node)
        elif node.target is operator.getitem and node.all_input_nodes[0].target is RUN:
            first = result_key(*node.args)
            self.steps.append(
                Step(lambda state: state.values.update({node: state.values[first]}), [first])
            )
        elif node.target is not torch.ops.aten._assert_tensor_metadata.default:
            self._add_call(node)

    def _add_kernel(self, node: Node) -> None:
        if 0 in self.fusion.layout(node).shape:
            allocate = allocator(node.meta["val"])
            self.steps.append(Step(lambda state: state.values.update({node: allocate(state)}), []))
            return
        algorithm, views, target = self._fusing(lambda: build_kernel(self.fusion, node))
        launcher = launcher_of(algorithm, self.options.machine)
        self.steps.append(launching(Launch(launcher, views, [(target, node.meta["val"])])))

    def _add_run(self, node: Node) -> None:
        """A kernel that the model calls. A formula mask is inlined, to skip fully masked blocks."""
        arguments: Any = node.args
        key, tensors, names, values = arguments
        recipe = recipe_of(key)
        algorithm, views, gained = recipe.algorithm, [], []
        for source, tensor in zip(recipe.algorithm.inputs, tensors, strict=True):
            is_plain = (
                len({dim.name for dim in source.dims}) == len(source.dims)
                and recipe.schedule is None
            )
            if self.fusion.base_of(tensor) in self.fusion.stored or not is_plain:
                views.append(self._view_of(tensor))
                continue
            algorithm, more = self._fusing(
                partial(define_input, self.fusion, algorithm, source, tensor)
            )
            gained += more
        views += gained
        machine = self.options.machine
        if machine is None or not _core.is_emulated(machine):
            inherited = machine if is_gpu(machine) else None
            launch = launcher_of(algorithm, recipe.machine or inherited, recipe.schedule)
        else:
            # An emulated graph emulates all its kernels, and drops a schedule for real cores.
            has_own = recipe.machine is not None and _core.is_emulated(recipe.machine)
            launch = launcher_of(algorithm, machine, recipe.schedule if has_own else None)
        keys = [result_key(node, at) for at in range(len(node.meta["val"]))]
        self.done.update(key for key in keys if isinstance(key, Node))
        outputs = [
            (View(key, Layout.of(example)), example)
            for key, example in zip(keys, node.meta["val"], strict=True)
        ]
        numbers = self._getter(values)
        params = (lambda state: autograd.params_of(names, numbers(state))) if names else None
        step = launching(Launch(launch, views, outputs, params))
        # A param may be a scalar that an earlier step has read from a tensor.
        step.reads += [other for other in node.all_input_nodes if not is_tensor(other)]
        self.steps.append(step)

    def _add_call(self, node: Node) -> None:
        arguments = self._getter((node.args, node.kwargs))
        example = node.meta.get("val")
        if node.op == "get_attr" and not is_tensor(node):
            example = None
        learn, settle = receivers(node, example)
        target: Any = node.target
        call = (
            (lambda: operator.attrgetter(target)(self.module)) if node.op == "get_attr" else target
        )
        fallback = [(str(target), self.fusion.objections[node])] if self._is_listed(node) else []

        def run(state: State) -> None:
            args, kwargs = arguments(state)
            value = call(*args, **kwargs)
            learn(state, value)
            settle(state, value)
            for recording in RECORDING:
                recording.fallbacks += fallback

        self.steps.append(Step(run, [self.fusion.base_of(other) for other in node.all_input_nodes]))
