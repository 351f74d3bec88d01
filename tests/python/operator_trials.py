"""One operator of PyTorch's database, compiled and set against eager."""

import itertools
import logging
import random
import zlib
from dataclasses import dataclass
from functools import cache

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

# Relative to an element, and to the largest element of its tensor.
TOLERANCES = {torch.bfloat16: (2**-6, 2**-8), torch.float16: (2**-9, 2**-11)}
TOLERANCE_OF_OTHERS = 2e-5, 2e-5
# For results that cancel to nothing. It is a tenth of what `torch.testing` allows.
LEAST_MARGIN = 1e-6
MOST_SAMPLES_SEEN = 200

OPERATORS = {op.full_name: op for op in database.op_db}
# The original seeds the generator in a way that Dynamo cannot follow, so nothing would compile.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


@dataclass(frozen=True)
class Setting:
    dtype: torch.dtype
    dynamic: bool
    contiguous: bool

    def __str__(self):
        shapes = "dynamic" if self.dynamic else "static"
        return f"{self.dtype} {shapes} {'contiguous' if self.contiguous else 'strided'}"


def settings_for(name, dtypes, seed, every):
    """Unless `every`, half of them. For two types, either half holds every pair of choices."""
    half = zlib.crc32(name.encode()) + seed
    return [
        Setting(dtype, dynamic, contiguous)
        for at, dtype in enumerate(dtypes, 1)
        for dynamic, contiguous in itertools.product([False, True], repeat=2)
        if every or (half + at + dynamic + contiguous) % 2
    ]


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def strided(tensor, draw):
    """The same values with the axes in another order, or with gaps and an offset."""
    rank = tensor.dim()
    if rank > 1 and draw.random() < 0.7:
        # Channels last, which for a matrix would change nothing.
        order = [0, *range(2, rank), 1] if rank > 2 and draw.random() < 0.6 else range(rank)[::-1]
        back = sorted(range(rank), key=list(order).__getitem__)
        return tensor.permute(*order).contiguous().permute(*back)
    return torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1]


class Trial:
    """A sample in one setting. Each run gets its own copy of the inputs."""

    def __init__(self, op, sample, setting, seed):
        self.op, self.sample, self.setting, self.seed = op, sample, setting, seed
        if op.name == "topk":
            # PyTorch does not say which of equal elements it takes.
            x = sample.input.detach()
            x.copy_(torch.randperm(x.numel(), generator=torch.manual_seed(0)).view(x.shape) - 125)
        self.leaves, self.tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.places = [at for at, x in enumerate(self.leaves) if isinstance(x, torch.Tensor)]
        self.is_random = False

    def inputs(self, widen):
        draw = random.Random(self.seed)
        for at in self.places:
            own = self.leaves[at]
            x = own.detach()
            if is_dense(x):
                x = x.double() if widen and x.is_floating_point() else x
                storage = x.untyped_storage().clone()
                x = x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())
                x = x if self.setting.contiguous else strided(x, draw)
            yield x.requires_grad_(own.requires_grad)

    def run(self, backend=None, widen=False):
        """The results, and the gradients."""
        leaves, op, inputs = list(self.leaves), self.op.op, list(self.inputs(widen))
        for at, x in zip(self.places, inputs, strict=True):
            leaves[at] = x
        first, args, kwargs = pytree.tree_unflatten(leaves, self.tree)

        def function(first):
            return op(first, *args, **kwargs)

        if backend:
            torch.compiler.reset()
            function = torch.compile(function, backend=backend, dynamic=self.setting.dynamic)
        torch.manual_seed(self.seed)
        state = torch.get_rng_state()
        result = function(first)
        self.is_random |= not backend and not torch.equal(state, torch.get_rng_state())
        return pytree.tree_leaves(result), self.gradients(result, inputs)

    def gradients(self, result, inputs):
        wanted = [x for x in inputs if x.requires_grad]
        if not wanted:
            return []
        smooth = pytree.tree_leaves(self.sample.output_process_fn_grad(result))
        outputs = [y for y in smooth if is_dense(y) and y.requires_grad]
        if not outputs:
            return []
        generator = torch.Generator().manual_seed(self.seed)
        given = [torch.randn(y.shape, generator=generator).bfloat16().to(y.dtype) for y in outputs]
        return list(torch.autograd.grad(outputs, wanted, given, materialize_grads=True))

    def values_differ(self, found, wanted, exact):
        """`exact` gives the tensor as computed in float64, to allow for eager's own rounding."""
        if not (wanted.is_floating_point() or wanted.is_complex()):
            return not torch.equal(found, wanted)
        wide = torch.complex128 if wanted.is_complex() else torch.float64
        found, wanted = found.to(wide), wanted.to(wide)
        own, shared = TOLERANCES.get(self.setting.dtype, TOLERANCE_OF_OTHERS)
        margin = max(shared * largest(wanted), LEAST_MARGIN)
        near = torch.isclose(found, wanted, own, margin, equal_nan=True)
        if near.all() or (truth := exact()) is None or truth.shape != wanted.shape:
            return not near.all()
        truth = truth.to(wide)
        margin += 4 * largest(wanted - truth)
        return not (near | torch.isclose(found, truth, own, margin, equal_nan=True)).all()

    def fault(self, backend, eager):
        """What is wrong with a backend's results, if anything."""
        ours = self.run(backend)

        @cache
        def exact():
            try:
                return self.run(widen=True)
            except Exception:
                return None

        has_values = not (self.is_random or self.op.has_nondeterministic_output)
        for part, kind in enumerate(["result", "gradient"]):
            if len(ours[part]) != len(eager[part]):
                return f"{len(ours[part])} {kind}s, not {len(eager[part])}"
            for at, (found, wanted) in enumerate(zip(ours[part], eager[part], strict=True)):
                own, theirs = (described(x, with_strides=part == 0) for x in (found, wanted))
                if own != theirs:
                    return f"{kind} {at} is {own}, not {theirs}"
                if not torch.is_tensor(wanted) or not has_values or "empty" in self.op.name:
                    continue
                found, wanted = found.detach().to_dense(), wanted.detach().to_dense()
                if self.values_differ(
                    found,
                    wanted,
                    lambda p=part, at=at: exact() and exact()[p][at].detach().to_dense(),
                ):
                    return (
                        f"{kind} {at} differs by {largest(found.cdouble() - wanted.cdouble()):.3g}"
                    )
        return None

    def verdict(self, backend, eager):
        try:
            fault = self.fault(backend, eager)
        except Exception as error:
            return "crashed", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return ("wrong", fault) if fault else ("right", "")


def largest(tensor):
    return tensor.abs().double().nan_to_num(0, 0, 0).max().item() if tensor.numel() else 0


def described(value, with_strides):
    if not torch.is_tensor(value):
        return repr(value)
    text = f"{value.dtype} {list(value.shape)}"
    if not (with_strides and is_dense(value) and value.numel()):
        return text
    axes = zip(value.shape, value.stride(), strict=True)
    return f"{text} with strides {[stride for size, stride in axes if size != 1]}"


def trials(name, setting, seed):
    """In a drawn order, in which samples with few elements are likely to come late."""
    op = OPERATORS[name]
    if setting.dtype not in op.supported_dtypes("cpu"):
        return
    key = zlib.crc32(f"{name} {setting} {seed}".encode())
    draw = random.Random(key)
    torch.manual_seed(key)
    grad = op.supports_autograd and setting.dtype.is_floating_point
    grad = grad and setting.dtype in op.supported_backward_dtypes("cpu")
    samples = op.sample_inputs("cpu", setting.dtype, requires_grad=grad)
    found = [Trial(op, x, setting, key) for x in itertools.islice(samples, MOST_SAMPLES_SEEN)]

    def turn(trial):
        is_trivial = all(trial.leaves[at].numel() < 2 for at in trial.places)
        return draw.expovariate(0.2 if is_trivial else 1)

    yield from sorted(found, key=turn)


class Fallbacks(logging.Handler):
    """Hears the backend say that it leaves an operation to PyTorch."""

    first = None

    def emit(self, record):
        self.first = self.first or record.getMessage()


FALLBACKS = Fallbacks()


def judge(trial, backend):
    """A verdict and its reason; or None, if eager refuses the sample."""
    try:
        eager = trial.run()
    except Exception:
        return None
    counters = torch._dynamo.utils.counters
    counters.clear()
    FALLBACKS.first = None
    verdict, reason = trial.verdict(backend, eager)
    is_whole = counters["stats"]["unique_graphs"] and not counters["graph_break"]
    if verdict == "right" and (FALLBACKS.first or not is_whole):
        return "left to PyTorch", FALLBACKS.first or "Dynamo did not capture it whole"
    return verdict, reason and f"{reason}; {' '.join(trial.sample.summary().split())[:300]}"
