"""Makes a failing case smaller, one step at a time, for as long as it fails in the same way."""

import ast
import copy
import re
from dataclasses import replace

from drawn.case import Func, Input


def simpler_formulas(formula):
    """Each has one operation replaced by one of its operands, or one dim less in a reduction."""
    tree = ast.parse(formula, mode="eval")
    for place, node in enumerate(ast.walk(tree)):
        match node:
            case ast.BinOp(a, _, b):
                parts = [a, b]
            case ast.UnaryOp(_, a):
                parts = [a]
            case ast.Call(_, arguments):
                parts = arguments[::-1][:2]
            case ast.Tuple(items) if len(items) > 1:
                parts = [ast.Tuple([x for x in items if x is not gone]) for gone in items]
            case _:
                parts = []
        for part in parts:
            changed = copy.deepcopy(tree)
            target = list(ast.walk(changed))[place]
            target.__class__, target.__dict__ = part.__class__, dict(part.__dict__)
            yield ast.unparse(changed)


def without_dim(case, dim):
    """Of a dim that is only ever a plain index, and not reduced."""

    def cut(text):
        text = re.sub(rf"(?<=\[){dim}(?=\])", "()", text)
        return re.sub(rf"(?<=\[){dim}, |, {dim}(?=[],])", "", text)

    def rest(dims):
        return tuple(own for own in dims if own != dim)

    funcs = {name: Func(rest(f.dims), cut(f.formula)) for name, f in case.funcs.items()}
    inputs = {name: replace(x, dims=rest(x.dims)) for name, x in case.inputs.items()}
    return replace(case, funcs=funcs, inputs=inputs)


def smaller_cases(case):
    """The largest steps come first. Many are illegal, and so fail in another way."""
    for at in range(len(case.calls)):
        yield replace(case, calls=case.calls[:at] + case.calls[at + 1 :])
    for machine in "kt.Machine('host', (1, 1))", re.sub(r"dead=\[.*\]", "dead=[]", case.machine):
        yield replace(case, machine=machine)
    yield replace(case, dtype="np.float32")
    yield replace(case, mode="values")
    names = list(case.funcs)
    for name in names if len(case.outputs) > 1 else names[: names.index(case.outputs[0])]:
        yield replace(case, outputs=(name,))
    for name, func in case.funcs.items():
        if name not in case.outputs:
            others = {other: f for other, f in case.funcs.items() if other != name}
            yield replace(case, funcs=others, inputs={**case.inputs, name: Input(func.dims)})
    for name, func in case.funcs.items():
        for formula in simpler_formulas(func.formula):
            yield replace(case, funcs={**case.funcs, name: Func(func.dims, formula)})
    for dim, size in case.sizes.items():
        yield without_dim(case, dim)
        for smaller in (1, 2, size // 2, size - 1) if isinstance(size, int) else ():
            if 0 < smaller < size:
                yield replace(case, sizes={**case.sizes, dim: smaller})
    for name, tensor in case.inputs.items():
        yield replace(case, inputs={**case.inputs, name: replace(tensor, layout="rows")})


def manner(verdict):
    """An error must keep its first words, whatever names and numbers they hold."""
    words = re.findall(r"[A-Za-z]{3,}", verdict.detail)
    return verdict.kind, words[:5] if verdict.kind == "error" else []


def shrink(case, verdict, judge, most_tries=1500):
    """Returns the smallest case that was found, and its verdict."""
    tried = {case.source()}
    while True:
        for smaller in smaller_cases(case):
            smaller = smaller.pruned()
            if len(tried) >= most_tries:
                return case, verdict
            if smaller.source() in tried:
                continue
            tried.add(smaller.source())
            outcome = judge(smaller)
            if manner(outcome) == manner(verdict):
                case, verdict = smaller, outcome
                break
        else:
            return case, verdict


def report(case, verdict):
    """A script to paste."""
    call = "print(kt.compile(algorithm, machine, schedule)(*arrays))"
    if case.mode == "autograd":
        call = "# The last arrays are cotangents, for a backward pass through PyTorch's autograd."
    if case.exported_for is not None:
        call = f"kt.emit(algorithm, machine, schedule, {case.exported_for}, folder='exported')"
    return f"# {verdict.kind}: {verdict.detail}\n{case.source()}\n{call}\n"
