"""Draws an algorithm, step by step, as text."""

import math

from drawn.case import LAYOUTS, Case, Func, Input, subscript

DIMS = ["b", "i", "j", "k", "p"]
SIZES = [1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 26, 33]
# Long enough for a kernel's widest loops, for compensated sums, and for the chunks of a scan.
LONG_SIZES = [48, 70, 128, 131, 300, 1100]
MOST_POINTS = 40_000


def without(dims, dropped):
    return [dim for dim in dims if dim not in dropped]


def joined(*lists):
    return list(dict.fromkeys(dim for dims in lists for dim in dims))


def over(dims):
    return dims[0] if len(dims) == 1 else f"({', '.join(dims)})"


def count(dims):
    return f"({' * '.join(f'{dim}.size' for dim in dims)})"


class Drawer:
    """Grows a pool of tensors. Values stay small, so that f32 can follow float64."""

    def __init__(self, rng):
        self.rng, self.choose = rng, rng.choice
        self.inputs, self.funcs, self.pool = {}, {}, []
        self.sizes = self.draw_sizes()

    def draw_sizes(self):
        while True:
            sizes = {dim: self.choose(SIZES) for dim in DIMS}
            if self.chance(0.3):
                sizes[self.choose(DIMS)] = self.choose(LONG_SIZES)
            if math.prod(sizes.values()) <= MOST_POINTS:
                return sizes

    def steps(self):
        steps = [self.map, self.reduce, self.contract, self.softmax, self.moments] * 2
        steps += [self.softmax, self.gather, self.scatter, self.shift, self.window, self.divide]
        steps += [self.reshape, self.alias, self.running_total, self.count]
        return [*steps, self.scan, self.scan, self.select, self.select, self.unpack, self.route]

    def draw(self):
        self.pool.append(self.new_input(self.some(DIMS, 2, 4)))
        for _ in range(self.choose([1, 2, 2, 3, 3, 4, 5])):
            self.choose(self.steps())()
        others = [name for name in self.funcs if name in self.pool[:-1]]
        outputs = (self.pool[-1], *self.some(others, 0, 2 if self.chance(0.4) else 0))
        return Case(self.sizes, self.inputs, self.funcs, outputs).pruned()

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, items, least, most):
        return self.rng.sample(items, min(len(items), self.rng.randint(least, most)))

    def shuffled(self, dims):
        return self.rng.sample(dims, len(dims))

    def dims_of(self, name):
        return list((self.inputs.get(name) or self.funcs[name]).dims)

    def new_dim(self, size):
        name = f"d{len(self.sizes)}"
        self.sizes[name] = size
        return name

    def new_input(self, dims, kind=None, **options):
        name = f"x{len(self.inputs)}"
        layout = self.choose(["rows"] * 6 + list(LAYOUTS))
        kind = kind or ("tied" if self.chance(0.1) else "real")
        self.inputs[name] = Input(tuple(dims), kind, layout, **options)
        return name

    def fresh(self, dims, kind=None, **options):
        return subscript(self.new_input(dims, kind, **options), dims)

    def indices(self, dims, into, margin):
        return self.fresh(dims, self.choose(["int32", "int64"]), into=into, margin=margin)

    def tensor(self):
        """A recent one that has dims."""
        return self.choose([name for name in self.pool if self.dims_of(name)][-2:])

    def pick(self):
        name = self.tensor()
        return subscript(name, self.dims_of(name)), self.dims_of(name)

    def read(self, name, **places):
        return subscript(name, [places.get(dim, dim) for dim in self.dims_of(name)])

    def name(self, dims, formula):
        name = f"f{len(self.funcs)}"
        dims = self.shuffled(dims) if self.chance(0.2) else dims
        self.funcs[name] = Func(tuple(dims), formula)
        return subscript(name, dims)

    def part(self, dims, formula):
        """Users name some parts of a formula, and leave others inline."""
        return self.name(dims, formula) if self.chance(0.6) else f"({formula})"

    def define(self, dims, formula):
        value = self.name(dims, formula)
        self.pool.append(list(self.funcs)[-1])
        return value

    def condition(self, along, dims):
        """A mask on the dims `along`, which may hide all of them."""
        a, last = self.choose(along), along[-1]
        row = self.choose(without(dims, [a]) or ["2"])
        rows = self.some(without(dims, along), 0, 1)
        choices = [
            lambda: f"({a} <= {row})",
            lambda: f"({a} > {row} + {self.rng.randint(-3, 3)})",
            lambda: f"(abs({row} - {a}) < 3)",
            lambda: f"({a} // 4 <= {row} // 3)",
            lambda: f"(({a} + {row}) % 3 != 1)",
            lambda: f"({a} >= {a}.size // 2)",
            lambda: f"({along[0]} * {last}.size + {last} < {count(along)} - 3)",
            lambda: f"({a} <= {self.indices(rows, a, 1)})",
            lambda: self.fresh([*rows, a], "bool"),
            lambda: f"({self.fresh([a], 'runs')} == {self.fresh(rows or [a], 'runs')})",
            lambda: f"({self.fresh([a], 'real')} > -0.5)",
            lambda: f"({self.condition(along, dims)} & {self.condition(along, dims)})",
            lambda: f"({self.condition(along, dims)} | ~{self.condition(along, dims)})",
        ]
        return self.choose(choices)()

    def masked(self, value, along, dims, hidden, shows_first=False):
        if self.chance(0.55):
            return value
        shown = self.condition(along, dims)
        if shows_first:
            shown = f"({shown} | ({' + '.join(along)} == 0))"
        if self.chance(0.2):
            return f"kt.select(~{shown}, {hidden}, {value})"
        return f"kt.select({shown}, {value}, {hidden})"

    def map(self):
        (a, a_dims), (b, b_dims) = self.pick(), self.pick()
        if self.chance(0.4):
            b_dims = self.some(DIMS, 0, 2)
            b = self.fresh(b_dims)
        dims = joined(a_dims, b_dims)
        formulas = [
            f"{a} * {b}",
            f"kt.tanh({a} + gain * {b})",
            f"kt.maximum({a}, {b}) - kt.minimum({a}, 0.25)",
            f"kt.erf({a}) / (1 + {b} ** 2)",
            f"kt.log(1 + abs({a})) + kt.sin({b})",
            f"kt.sqrt(1 + {a} * {a}) * kt.cos({b})",
            f"(1.5 + kt.tanh({a})) ** kt.tanh({b}) - kt.log2(2 + {b} * {b})",
            f"{a} * kt.log10(2 + {dims[0]}) + kt.floor({dims[-1]} / 4) % 1.5 * {b}",
            f"{a} / (1 + kt.exp(-kt.tanh({b})))",
            f"kt.select({self.condition(dims[:1], dims)}, {a}, -{b})",
        ]
        self.define(dims, self.choose(formulas))

    def reduce(self):
        value, dims = self.pick()
        along = self.some(dims, 1, 3)
        if self.chance(0.1):
            along = joined(along, self.some(DIMS, 1, 1))
        formulas = [
            f"kt.sum({over(along)}, {self.masked(value, along, dims, 0)}) / {count(along)}",
            f"kt.max({over(along)}, {self.masked(value, along, dims, '-kt.inf', True)})",
            f"kt.minimum(kt.min({over(along)}, {self.masked(value, along, dims, 'kt.inf')}), 2)",
            f"kt.max({over(along)}, {self.masked(value, along, dims, 0)})",
            f"kt.sum({over(along)}, {self.masked(value, along, dims, 1)} * gain / {count(along)})",
        ]
        self.define(without(dims, along), self.choose(formulas))

    def contract(self):
        value, dims = self.pick()
        along = self.some(dims, 1, 2)
        other, other_dims = self.pick()
        if self.chance(0.75):
            batch = self.some(without(dims, along), 0, 1)
            other_dims = self.shuffled(along + batch + self.some(without(DIMS, dims), 1, 1))
            other = self.fresh(other_dims)
        every = joined(dims, other_dims)
        term = self.choose(
            [
                f"{self.masked(value, along, dims, 0)} * {other}",
                self.masked(f"{other} * {value}", along, every, 0),
                f"{value} * {self.fresh(along[:1])} * kt.tanh({other})",
            ]
        )
        total = f"kt.sum({over(along)}, {term}) * kt.rsqrt({count(along)})"
        self.define(without(every, along), total)

    def softmax(self):
        value, dims = self.pick()
        along = self.some(dims, 1, 3)
        rest = without(dims, along)
        extreme, hidden, sign = self.choose([("max", "-kt.inf", "")] * 4 + [("min", "kt.inf", "-")])
        may_be_empty = self.chance(0.25)
        score = self.part(dims, self.masked(f"3 * {value}", along, dims, hidden, not may_be_empty))
        # The shift may come from more dims than the sum runs over.
        wider = joined(along, self.some(dims, 1, 1)) if self.chance(0.1) else along
        top = self.part(without(dims, wider), f"kt.{extreme}({over(wider)}, {score})")
        if may_be_empty:
            top = self.part(without(dims, wider), f"kt.select({top} == {hidden}, 0, {top})")
        exponents = [f"{sign}({score} - {top})"] * 3 + [
            f"{sign}({score} - {top}) * 0.5",
            f"{sign}gain * ({score} - {top})",
            f"{sign}({top} - {score}) / -2",
            f"{sign}({score} - ({top} * 0.5 + 1))",
        ]
        weight = self.part(dims, f"kt.exp({self.choose(exponents)})")
        total = self.part(rest, f"kt.sum({over(along)}, {weight})")
        if may_be_empty:
            total = self.part(rest, f"kt.select({total} == 0, 1, {total})")
        new = self.some(without(DIMS, dims), 0, 1)
        values = self.fresh(self.shuffled(self.some(along, 1, 3) + new))
        for kept, formula in self.some(
            [
                (dims, f"{weight} / {total}"),
                (rest, f"({top} + kt.log({total})) / 3"),
                (rest + new, f"kt.sum({over(along)}, {weight} / {total} * {values})"),
                (rest + new, f"kt.sum({over(along)}, {values} * {weight}) / {total}"),
                (rest, f"kt.sum({over(along)}, {weight} * {weight} * {value}) / {total}"),
                (without(dims, along[:1]), f"kt.sum({along[0]}, {weight} / {total} * {value})"),
                (rest, f"kt.max({over(along)}, {weight} / {total} + {value})"),
            ],
            1,
            2,
        ):
            self.define(kept, formula)

    def moments(self):
        value, dims = self.pick()
        along = self.some(dims, 1, 3)
        rest, size = without(dims, along), count(along)
        value = self.masked(value, along, dims, 0) if self.chance(0.3) else value
        means = [f"kt.sum({over(along)}, {value}) / {size}"] * 2 + [
            f"kt.sum({over(along)}, {value} / {size})",
            f"kt.sum({over(along)}, {value}) * (1 / {size})",
            f"kt.sum({over(along)}, {value}) / ({size} + 1)",
        ]
        mean = self.part(rest, self.choose(means))
        centred = self.part(dims, self.choose([f"{value} - {mean}", f"{mean} - {value}"]))
        variance = self.part(rest, f"kt.sum({over(along)}, {centred} ** 2) / {size}")
        normal = f"{centred} * kt.rsqrt({variance} + 0.1)"
        for kept, formula in self.some(
            [
                (dims, normal),
                (rest, f"{variance} + {mean}"),
                (rest, f"kt.sum({over(along)}, ({normal}) ** 3) / {size}"),
                (without(dims, along[:1]), f"kt.sum({along[0]}, {centred} * {centred}) / {size}"),
            ],
            1,
            2,
        ):
            self.define(kept, formula)

    def gather(self):
        tensor = self.tensor()
        dims, margin = self.dims_of(tensor), self.choose([0, 1])
        replaced, by = self.some(dims, 1, 2), self.some(DIMS, 1, 2)
        places = {dim: self.indices(by, dim, margin) for dim in replaced}
        value = self.read(tensor, **places)
        for dim, place in places.items() if margin else []:
            value = f"kt.select(({place} >= 0) & ({place} < {dim}.size), {value}, 0)"
        self.define(joined(without(dims, replaced), by), value)

    def scatter(self):
        value, dims = self.pick()
        along = self.some(dims, 1, 2)
        into = self.choose(without(DIMS, dims) or [self.new_dim(4)])
        where = self.choose(
            [
                self.indices(self.some(along, 1, 2), into, 1),
                self.indices(joined(along, self.some(dims, 1, 1)), into, 0),
                f"({along[0]} * 3 + 1) % {into}.size",
            ]
        )
        term = self.masked(value, along, dims, 0)
        total = f"kt.scatter_add({over(along)}, {into}, {where}, {term})"
        self.define([*without(dims, along), into], f"{total} * kt.rsqrt({count(along)})")

    def padded(self, tensor, dim, place, fill):
        inside = f"({place} >= 0) & ({place} < {dim}.size)"
        return f"kt.select({inside}, {self.read(tensor, **{dim: place})}, {fill})"

    def shift(self):
        tensor = self.tensor()
        dims = self.dims_of(tensor)
        dim, other = self.choose(dims), self.choose(dims)
        places = [f"{dim} - 1", f"{dim} + 2", f"{dim}.size - 1 - {dim}", f"2 * {dim} - 3"]
        places += [f"{dim} - {other} + 1", f"({dim} - 2) // 2"]
        moved = self.choose(
            [self.padded(tensor, dim, self.choose(places), self.choose([0, 0.5]))] * 3
            + [
                self.read(tensor, **{dim: f"({dim} + 3) % {dim}.size"}),
                self.read(tensor, **{dim: f"kt.maximum({dim} - 2, 0)"}),
                self.read(tensor, **{dim: self.choose(["0", f"{dim}.size - 1"])}),
            ]
        )
        self.define(dims, f"{moved} - 0.5 * {self.read(tensor)}")

    def window(self):
        """A convolution or a pooling, with stride, dilation and padding."""
        tensor = self.tensor()
        dims = self.dims_of(tensor)
        dim, stride = self.choose(dims), self.rng.randint(1, 3)
        tap = self.new_dim(self.rng.randint(1, 4))
        out = self.new_dim(f"({dim}.size + {stride - 1}) // {stride}")
        place = f"{stride} * {out} + {self.rng.randint(1, 2)} * {tap} - {self.rng.randint(0, 2)}"
        kept = [out if own == dim else own for own in dims]
        if self.chance(0.3):
            pooled = f"kt.max({tap}, {self.padded(tensor, dim, place, '-kt.inf')})"
            self.define(kept, f"kt.maximum({pooled}, -2)")
            return
        along = [tap, *self.some(without(dims, [dim]), 0, 1)]
        new = self.some(without(DIMS, dims), 0, 1)
        term = f"{self.padded(tensor, dim, place, 0)} * {self.fresh(self.shuffled(along + new))}"
        total = f"kt.sum({over(along)}, {term}) * kt.rsqrt({count(along)})"
        self.define(without(kept, along) + new, total)

    def divide(self):
        """Reads a smaller input through a divided index, as grouped heads do."""
        value, dims = self.pick()
        dim, members = self.choose(dims), self.rng.randint(2, 4)
        place, size = self.choose(
            [(f"{dim} // {members}", f"({dim}.size + {members - 1}) // {members}")] * 2
            + [(f"{dim} % {members}", members)]
        )
        coarse = self.new_dim(size)
        small = self.new_input([coarse, *self.some(without(dims, [dim]), 0, 2)])
        self.define(dims, f"{value} * {self.read(small, **{coarse: place})}")

    def reshape(self):
        tensor = self.tensor()
        dims = self.dims_of(tensor)
        if len(dims) > 1 and self.chance(0.5):
            a, b = self.some(dims, 2, 2)
            flat = self.new_dim(f"{a}.size * {b}.size")
            places = {a: f"{flat} // {b}.size", b: f"{flat} % {b}.size"}
            self.define([*without(dims, [a, b]), flat], self.read(tensor, **places))
            return
        dim, width = self.choose(dims), self.rng.randint(2, 4)
        outer, inner = self.new_dim(f"({dim}.size + {width - 1}) // {width}"), self.new_dim(width)
        value = self.padded(tensor, dim, f"{outer} * {inner}.size + {inner}", 0)
        self.define([*without(dims, [dim]), outer, inner], value)

    def alias(self):
        """Reads one tensor under two names for a dim, as self-attention does."""
        tensor = self.tensor()
        dims = self.dims_of(tensor)
        dim = self.choose(dims)
        twin = self.new_dim(f"{dim}.size")
        own, other = self.read(tensor), self.read(tensor, **{dim: twin})
        along = self.some(without(dims, [dim]), 1, 1)
        if along and self.chance(0.6):
            product = f"kt.sum({along[0]}, {own} * {other}) * kt.rsqrt({count(along)})"
            self.define([*without(dims, along), twin], product)
            if self.chance(0.2):
                self.define(without(dims, along), self.read(self.pool[-1], **{twin: dim}))
        else:
            term = self.choose([f"kt.sin({other} - 2 * {own})", other])
            self.define(dims, f"kt.max({twin}, {term}) - {own} / 2")

    def running_total(self):
        tensor = self.tensor()
        dim = self.choose(self.dims_of(tensor))
        twin = self.new_dim(f"{dim}.size")
        term = f"kt.select({twin} <= {dim}, {self.read(tensor, **{dim: twin})}, 0)"
        self.define(self.dims_of(tensor), f"kt.sum({twin}, {term}) / ({dim} + 1)")

    def count(self):
        """Integer reductions: a masked mean, or a read at the last place that a mask shows."""
        tensor = self.tensor()
        dims = self.dims_of(tensor)
        along = self.some(dims, 1, 2)
        rest, shown = without(dims, along), self.condition(along, dims)
        if len(along) == 1 and self.chance(0.5):
            last = self.part(rest, f"kt.max({along[0]}, kt.select({shown}, {along[0]}, 0))")
            self.define(rest, self.read(tensor, **{along[0]: last}))
            return
        total = f"kt.sum({over(along)}, kt.select({shown}, {self.read(tensor)}, 0))"
        self.define(rest, f"{total} / (1 + {self.part(rest, f'kt.sum({over(along)}, {shown})')})")

    def longest(self, dims):
        """Mostly the longest, as a short dim is never cut."""
        sizes = Case(self.sizes, {}, {}, ())
        return max(dims, key=sizes.size) if self.chance(0.7) else self.choose(dims)

    def scan(self):
        value, dims = self.pick()
        dim = self.longest(dims)
        rest, reverse = without(dims, [dim]), self.choose(["", "", ", reverse=True"])
        if self.chance(0.4):
            shown = self.condition([dim], dims)
            formulas = [
                f"kt.cumsum({dim}, {self.masked(value, [dim], dims, 0)}{reverse})"
                f" * kt.rsqrt({dim}.size)",
                f"kt.cummax({dim}, {self.masked(value, [dim], dims, -1)}{reverse})",
                f"kt.cummin({dim}, {value}{reverse}) - {value}",
                f"{value} / (1 + kt.cumsum({dim}, {shown}{reverse}))",
            ]
            self.define(dims, self.choose(formulas))
            return
        new = self.some(without(DIMS, dims), 0, 1)
        decays = ["gain", f"0.9 * kt.tanh({value})", self.fresh([dim])]
        decays += [f"kt.exp(-{self.fresh([dim, *self.some(rest + new, 0, 2)])} ** 2 / 9)"] * 2
        term = f"{value} * {self.fresh([dim, *new])}"
        initial = f", initial={self.fresh(self.some(rest + new, 0, 2))}" * self.chance(0.3)
        state = f"kt.recurrence({dim}, {self.choose(decays)}, {term}{initial}{reverse})"
        state = self.part(dims + new, state)
        along = self.some(rest, 1, 2)
        if along and self.chance(0.7):
            total = f"kt.sum({over(along)}, {self.fresh([dim, *along])} * {state})"
            self.define(without(dims + new, along), f"{total} * kt.rsqrt({count(along)})")
        else:
            self.define(dims + new, f"{state} / 2")
        if self.chance(0.2):
            last = self.read(self.pool[-1], **{dim: f"{dim}.size - 1"})
            self.define(without(self.dims_of(self.pool[-1]), [dim]), last)

    def select(self):
        """Rounding may reorder terms, so an index is that of an input, or reads its own term."""
        tensor = self.tensor()
        dims = self.dims_of(tensor)
        dim, value = self.longest(dims), self.read(tensor)
        rest, share = without(dims, [dim]), self.choose([1, 2, 7, 40])
        rank = self.new_dim(f"({dim}.size + {share - 1}) // {share}")
        if self.chance(0.3):
            term = self.masked(value, [dim], dims, -2)
            self.define([*rest, rank], f"kt.top({dim}, {rank}, {term})")
            return
        exact = self.fresh(
            [*self.some(rest, 0, 2), dim], self.choose(["real", "tied", "int8", "bool"])
        )
        term = self.choose([value, exact, self.masked(f"1 * {exact}", [dim], dims, -2)])
        kept, place = self.choose(
            [
                (rest, f"kt.argmax({dim}, {term})"),
                (rest, f"kt.argmin({dim}, {term})"),
                ([*rest, rank], f"kt.argtop({dim}, {rank}, {term})"),
            ]
        )
        self.define(kept, self.read(tensor, **{dim: self.part(kept, place)}))

    def unpack(self):
        """A product with weights that are kept in bytes."""
        value, dims = self.pick()
        dim, members = self.choose(dims), self.choose([2, 4])
        new = self.some(without(DIMS, dims), 0, 1)
        words = self.new_dim(f"({dim}.size + {members - 1}) // {members}")
        packed = self.new_input(self.shuffled([words, *new]), self.choose(["int8", "uint8"]))
        word, bits = self.read(packed, **{words: f"{dim} // {members}"}), 8 // members
        byte = self.fresh([dim, *self.some(without(dims, [dim]), 0, 1)], "int8")
        weights = [
            f"((({word} >> {bits} * ({dim} % {members})) & {2**bits - 1}) - 1) / {2**bits}",
            f"((~{word} ^ {dim}) | ({byte} << 1)) % 5 / 4",
            f"kt.round({word} / 32) / 8",
            f"kt.cast({word}, {self.choose(['f8e4m3', 'f8e5m2'])!r}) / 256",
            f"kt.cast({word} * 1.5, {self.choose(['int8', 'uint8'])!r}) / 256",
        ]
        totals = [f"kt.sum({dim}, {value} * ({weight}))" for weight in weights]
        total = self.choose([*totals, f"kt.sum({dim}, {byte} * {word}) / 9999"])
        self.define(without(dims, [dim]) + new, f"{total} * kt.rsqrt({dim}.size)")

    def route(self):
        """Each row chooses its matrix, as a token does its expert."""
        value, dims = self.pick()
        along = self.some(dims, 1, 1)
        rows, new = without(dims, along), self.some(without(DIMS, dims), 0, 1)
        experts, margin = self.new_dim(self.rng.randint(1, 5)), self.choose([0, 0, 1])
        columns = new or [self.new_dim(self.choose([3, 17]))]
        matrices = self.new_input(self.shuffled([experts, *along, *columns]))
        chosen = self.indices(rows, experts, margin)
        total = f"kt.sum({along[0]}, {value} * {self.read(matrices, **{experts: chosen})})"
        if margin:
            total = f"kt.select(({chosen} >= 0) & ({chosen} < {experts}.size), {total}, 0)"
        self.define(rows + columns, f"{total} * kt.rsqrt({count(along)})")


class TensixDrawer(Drawer):
    """Mostly what Tenstorrent's chips can run, with dims of several 32x32 tiles."""

    def draw_sizes(self):
        long = self.some(DIMS, 2, 3)
        return {
            dim: self.choose([5, 32, 33, 64, 70, 96, 100] if dim in long else [1, 1, 2, 3])
            for dim in DIMS
        }

    def steps(self):
        steps = [self.map, self.reduce, self.contract, self.softmax, self.moments] * 3
        return [*steps, self.shift, self.divide, self.reshape, self.alias]
