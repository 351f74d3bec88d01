"""Values and gradients of a drawn program, in NumPy. It reads the text, and imports no Kintile.

Every value has one axis for each dim of the program, of length 1 where it does not vary.
"""

import ast
import math
import operator
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from drawn.case import GAIN

# Two numbers this near may change places in f32.
NEAR = 4e-6

# A function, then its derivative by each argument, given the arguments and the result.
UNARY = {
    "USub": (np.negative, lambda a, y: -1),
    "Invert": (np.invert,),
    "abs": (np.abs, lambda a, y: np.sign(a)),
    "floor": (np.floor, lambda a, y: 0),
    "round": (np.rint, lambda a, y: 0),
    "exp": (np.exp, lambda a, y: y),
    "log": (np.log, lambda a, y: 1 / a),
    "log2": (np.log2, lambda a, y: 1 / (a * math.log(2))),
    "log10": (np.log10, lambda a, y: 1 / (a * math.log(10))),
    "sqrt": (np.sqrt, lambda a, y: 0.5 / y),
    "rsqrt": (lambda a: a**-0.5, lambda a, y: -0.5 * a**-1.5),
    "tanh": (np.tanh, lambda a, y: np.cosh(a) ** -2),
    "erf": (np.vectorize(math.erf, "d"), lambda a, y: np.exp(-a * a) * 2 / math.sqrt(math.pi)),
    "sin": (np.sin, lambda a, y: np.cos(a)),
    "cos": (np.cos, lambda a, y: -np.sin(a)),
}
BINARY = {
    "Add": (np.add, lambda a, b, y: 1, lambda a, b, y: 1),
    "Sub": (np.subtract, lambda a, b, y: 1, lambda a, b, y: -1),
    "Mult": (np.multiply, lambda a, b, y: b, lambda a, b, y: a),
    "Div": (np.divide, lambda a, b, y: 1 / b, lambda a, b, y: -a / b**2),
    "FloorDiv": (np.floor_divide, lambda a, b, y: 0, lambda a, b, y: 0),
    "Mod": (np.mod, lambda a, b, y: 1, lambda a, b, y: -(a // b)),
    "Pow": (np.power, lambda a, b, y: b * a ** (b - 1.0), lambda a, b, y: y * np.log(a)),
    "maximum": (np.maximum, lambda a, b, y: share(a, b), lambda a, b, y: share(b, a)),
    "minimum": (np.minimum, lambda a, b, y: share(b, a), lambda a, b, y: share(a, b)),
    "BitAnd": (np.bitwise_and,),
    "BitOr": (np.bitwise_or,),
    "BitXor": (np.bitwise_xor,),
    "LShift": (np.left_shift,),
    "RShift": (np.right_shift,),
    "Lt": (operator.lt,),
    "LtE": (operator.le,),
    "Gt": (operator.gt,),
    "GtE": (operator.ge,),
    "Eq": (operator.eq,),
    "NotEq": (operator.ne,),
}
REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min}
# Only of what has no gradient.
CASTS = {
    "int8": lambda a: a.clip(-128, 127).astype(int),
    "uint8": lambda a: a.clip(0, 255).astype(int),
    "f8e4m3": lambda a: a.astype("f").astype(ml_dtypes.float8_e4m3fn).astype("f"),
    "f8e5m2": lambda a: a.astype("f").astype(ml_dtypes.float8_e5m2).astype("f"),
}


def share(a, b):
    return (a > b) + 0.5 * (a == b)


@dataclass
class Value:
    array: np.ndarray
    # Takes the gradient of this value, in its shape, and passes it on. None for a constant.
    pull: object = None

    def receive(self, gradient):
        if self.pull is not None:
            whole = np.broadcast_to(gradient, np.broadcast_shapes(gradient.shape, self.array.shape))
            spread = tuple(axis for axis, size in enumerate(self.array.shape) if size == 1)
            self.pull(whole.sum(spread, keepdims=True))


class Oracle:
    def __init__(self, case, inputs, precision=np.float64):
        """Each step is rounded to `precision`."""
        real = np.float64 if precision is np.float64 else np.float32
        self.case, self.real, self.precision, self.axes = case, real, precision, list(case.sizes)
        self.tensors = {
            name: array.astype(real if tensor.is_float else {"bool": bool}.get(tensor.kind, int))
            for (name, tensor), array in zip(case.inputs.items(), inputs, strict=True)
        }
        self.values, self.gradients = {}, {}
        # A gradient jumps where a maximum changes hands, so f32 may rightly give another.
        self.is_near_a_kink = False
        with np.errstate(all="ignore"):
            for name, func in case.funcs.items():
                self.values[name] = self.evaluate(ast.parse(func.formula, mode="eval").body)
                self.tensors[name] = self.in_order(self.values[name].array, func.dims)

    def outputs(self):
        return [self.tensors[name] for name in self.case.outputs]

    def input_gradients(self, cotangents):
        self.gradients = {
            name: np.zeros(array.shape, self.real) for name, array in self.tensors.items()
        }
        for name, cotangent in zip(self.case.outputs, cotangents, strict=True):
            self.gradients[name] += cotangent
        with np.errstate(all="ignore"):
            for name, func in reversed(self.case.funcs.items()):
                spread = self.gradients[name][tuple(self.index(dim) for dim in func.dims)]
                self.values[name].receive(self.constant(spread))
        return [self.gradients[name] for name, one in self.case.inputs.items() if one.is_float]

    def constant(self, value):
        array = np.asarray(value, self.real if isinstance(value, float) else None)
        return array if array.ndim else array.reshape([1] * len(self.axes))

    def index(self, dim):
        return np.arange(self.case.size(dim)).reshape([-1 if a == dim else 1 for a in self.axes])

    def spread_over(self, array, dims):
        shapes = [self.index(dim).shape for dim in dims]
        return np.broadcast_to(array, np.broadcast_shapes(array.shape, *shapes))

    def in_order(self, array, dims):
        places = [self.axes.index(dim) for dim in dims]
        moved = np.moveaxis(self.spread_over(array, dims), places, range(len(dims)))
        return moved.reshape(self.case.shape(dims))

    def note_gap(self, a, b):
        gap = np.abs(a - b)
        self.is_near_a_kink |= bool(((gap > 0) & (gap < NEAR * (1 + np.abs(a))) & (gap < 1)).any())

    def evaluate(self, node):
        match node:
            case ast.Constant(value):
                return Value(self.constant(value))
            case ast.Name("gain"):
                return Value(self.constant(GAIN))
            case ast.Name(dim):
                return Value(self.index(dim))
            case ast.Attribute(ast.Name("kt"), "inf"):
                return Value(self.constant(math.inf))
            case ast.Attribute(ast.Name(dim), "size"):
                return Value(self.constant(self.case.size(dim)))
            case ast.Subscript(ast.Name(tensor), indices):
                return self.read(tensor, [self.evaluate(at).array for at in listed(indices)])
            case ast.UnaryOp(op, a):
                return self.map(type(op).__name__, a)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return self.map(type(op).__name__, a, b)
            case ast.Call(ast.Attribute(_, "select"), [condition, a, b]):
                return self.select(self.evaluate(condition).array, *map(self.evaluate, (a, b)))
            case ast.Call(ast.Attribute(_, "scatter_add"), [dims, into, index, term]):
                lands = self.evaluate(index).array == self.index(into.id)
                terms = self.select(lands, self.evaluate(term), Value(self.constant(0)))
                return self.reduce("sum", dims, terms)
            case ast.Call(ast.Attribute(_, "cast"), [a, ast.Constant(dtype)]):
                return Value(CASTS[dtype](self.evaluate(a).array))
            case ast.Call(ast.Attribute(_, "top" | "argtop" as name), [dim, rank, term]):
                return self.top(name, dim.id, self.index(rank.id), self.evaluate(term))
            case ast.Call(ast.Attribute(_, "argmax" | "argmin" as name), [dim, term]):
                return self.top(name, dim.id, self.constant(0), self.evaluate(term))
            case ast.Call(
                ast.Attribute(_, "cumsum" | "cummax" | "cummin" | "recurrence" as name),
                [dim, *operands],
                keywords,
            ):
                options = {keyword.arg: self.evaluate(keyword.value) for keyword in keywords}
                return self.scan(name, dim.id, *map(self.evaluate, operands[::-1]), **options)
            case ast.Call(ast.Attribute(_, name), [dims, term]) if name in REDUCTIONS:
                return self.reduce(name, dims, self.evaluate(term))
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), arguments):
                return self.map(name, *arguments)
        raise NotImplementedError(ast.unparse(node))

    def read(self, name, indices):
        tensor = self.tensors[name]
        places = [at.clip(0, size - 1) for at, size in zip(indices, tensor.shape, strict=True)]
        array = self.constant(tensor[tuple(places)])
        # Unless a select discards it, a read out of range makes the program undefined.
        for at, place in zip(indices, places, strict=True) if tensor.dtype.kind == "f" else ():
            array = np.where(at == place, array, np.nan)

        def pull(gradient):
            np.add.at(self.gradients[name], tuple(places), gradient if places else gradient.item())

        return Value(array, pull if tensor.dtype.kind == "f" else None)

    def rounded(self, array):
        return array.astype(self.precision).astype(self.real) if array.dtype.kind == "f" else array

    def map(self, name, *nodes):
        operands = [self.evaluate(node) for node in nodes]
        arrays = [operand.array for operand in operands]
        function, *derivatives = (UNARY if len(nodes) == 1 else BINARY)[name]
        result = self.rounded(function(*arrays))
        if name in ("abs", "maximum", "minimum"):
            self.note_gap(arrays[0], 0 if name == "abs" else arrays[1])

        def pull(gradient):
            for operand, derivative in zip(operands, derivatives, strict=True):
                if operand.pull is not None:
                    # Where no gradient arrives, a select may have discarded a NaN.
                    slope = derivative(*arrays, result)
                    operand.receive(self.rounded(np.where(gradient == 0, 0, gradient * slope)))

        return Value(result, pull if result.dtype.kind == "f" else None)

    def select(self, condition, a, b):
        def pull(gradient):
            a.receive(np.where(condition, gradient, 0))
            b.receive(np.where(condition, 0, gradient))

        return Value(self.rounded(np.where(condition, a.array, b.array)), pull)

    def reduce(self, name, dims, term):
        dims = [dim.id for dim in listed(dims)]
        axes = tuple(self.axes.index(dim) for dim in dims)
        terms = self.spread_over(term.array, dims)
        result = REDUCTIONS[name](terms, axes, keepdims=True)
        if name != "sum":
            self.note_gap(result, terms)
            # Terms that tie by chance, and that f32 must round, need not tie there.
            ties = (term.array == result).sum(axes, keepdims=True) > 1
            self.is_near_a_kink |= bool((ties & (result != result.astype("f"))).any())

        def pull(gradient):
            wins = np.ones(terms.shape, bool) if name == "sum" else terms == result
            parts = 1 if name == "sum" else wins.sum(axes, keepdims=True)
            term.receive(self.rounded(np.where(wins, gradient / parts, 0)))

        return Value(result, pull)

    def note_order(self, terms, axis):
        ordered = np.moveaxis(np.sort(terms, axis), axis, 0)
        self.note_gap(ordered[1:], ordered[:-1])
        ties = ordered[1:][ordered[1:] == ordered[:-1]]
        self.is_near_a_kink |= bool((ties != ties.astype("f")).any())

    def taken(self, term, dim, places):
        """The term at those places along the dim."""
        chosen = places[..., None] == np.arange(self.case.size(dim))
        axis = self.axes.index(dim)

        def pull(gradient):
            sent = np.where(chosen, gradient[..., None], 0).sum(axis, keepdims=True)
            term.receive(np.swapaxes(sent, axis, -1)[..., 0])

        terms = np.swapaxes(self.spread_over(term.array, [dim])[..., None], axis, -1)
        return Value(np.where(chosen, terms, 0).sum(-1, dtype=terms.dtype), pull)

    def top(self, name, dim, ranks, term):
        axis, terms = self.axes.index(dim), self.spread_over(term.array, [dim]).astype(float)
        self.note_order(terms, axis)
        order = np.argsort(terms if name == "argmin" else -terms, axis, kind="stable")
        places = np.take_along_axis(order, ranks, axis)
        return self.taken(term, dim, places) if name == "top" else Value(places)

    def scan(self, name, dim, term, decay=None, initial=None, reverse=None):
        axis, steps = self.axes.index(dim), list(range(self.case.size(dim)))
        steps = steps[::-1] if reverse else steps
        decay, initial = decay or Value(self.constant(1)), initial or Value(self.constant(0))
        parts = self.spread_over(term.array, [dim]), decay.array, initial.array
        terms, decays, first = (np.moveaxis(a, axis, 0) for a in np.broadcast_arrays(*parts))
        if name in ("cummax", "cummin"):
            self.note_order(terms, 0)
            signed = (terms if name == "cummax" else -terms)[steps]
            # The last of equals has the gradient.
            leads = signed == np.maximum.accumulate(signed)
            turns = np.arange(len(steps)).reshape(-1, *[1] * (terms.ndim - 1))
            places = np.array(steps)[np.maximum.accumulate(leads * turns)][steps]
            return self.taken(term, dim, np.moveaxis(places, 0, axis))
        states = [first[0]]
        for step in steps:
            states.append(decays[step] * states[-1] + terms[step])
        before, after = (np.stack(part)[steps] for part in (states[:-1], states[1:]))
        if after.dtype.kind == "f":
            after = after.astype(self.real)

        def pull(gradient):
            totals, later = np.moveaxis(gradient, axis, 0).copy(), 0
            for step in steps[::-1]:
                totals[step] += later
                later = totals[step] * decays[step]
            term.receive(np.moveaxis(totals, 0, axis))
            decay.receive(np.moveaxis(totals * before, 0, axis))
            initial.receive(np.expand_dims(later, axis))

        return Value(self.rounded(np.moveaxis(after, 0, axis)), pull)


def listed(node):
    return node.elts if isinstance(node, ast.Tuple) else [node]
