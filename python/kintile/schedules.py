"""The classic dataflows. Their sizes are open, and keywords fit them to other dim names."""

from kintile import _core
from kintile._core import Algorithm, Dim, Schedule

__all__ = [
    "cannon",
    "flash",
    "flash_decode",
    "flat",
    "megatron",
    "ring",
    "summa",
    "summa_25d",
    "zero3",
]


def _make(name: str, algorithm: Algorithm, **roles: Dim | str) -> Schedule:
    names = {role: dim.name if isinstance(dim, Dim) else dim for role, dim in roles.items()}
    return _core.make_dataflow(name, algorithm, names)


def summa(
    algorithm: Algorithm, *, row: Dim | str = "i", col: Dim | str = "j", inner: Dim | str = "k"
) -> Schedule:
    """Each tile keeps a block of the result; panels are multicast along rows and columns."""
    return _make("summa", algorithm, row=row, col=col, inner=inner)


def cannon(
    algorithm: Algorithm, *, row: Dim | str = "i", col: Dim | str = "j", inner: Dim | str = "k"
) -> Schedule:
    """SUMMA with panels that shift between neighbours."""
    return _make("cannon", algorithm, row=row, col=col, inner=inner)


def summa_25d(
    algorithm: Algorithm, *, row: Dim | str = "i", col: Dim | str = "j", inner: Dim | str = "k"
) -> Schedule:
    """Cannon in each of at least two groups, which then add their results."""
    return _make("summa_25d", algorithm, row=row, col=col, inner=inner)


def flash(algorithm: Algorithm, *, query: Dim | str = "i", key: Dim | str = "j") -> Schedule:
    """Each tile takes its own queries, and streams all the keys past them."""
    return _make("flash", algorithm, query=query, key=key)


def ring(algorithm: Algorithm, *, query: Dim | str = "i", key: Dim | str = "j") -> Schedule:
    """Each tile keeps its queries, and keys and values go round a ring."""
    return _make("ring", algorithm, query=query, key=key)


def flash_decode(algorithm: Algorithm, *, query: Dim | str = "i", key: Dim | str = "j") -> Schedule:
    """Each tile takes a part of the keys, and the partial results are merged."""
    return _make("flash_decode", algorithm, query=query, key=key)


def flat(algorithm: Algorithm, *, query: Dim | str = "i", key: Dim | str = "j") -> Schedule:
    """A group's rows share queries, and its columns share keys and values."""
    return _make("flat", algorithm, query=query, key=key)


def megatron(
    algorithm: Algorithm, *, token: Dim | str = "token", hidden: Dim | str = "hidden"
) -> Schedule:
    """Each tile holds a slice of the hidden layer; one reduction adds the results."""
    return _make("megatron", algorithm, token=token, hidden=hidden)


def zero3(
    algorithm: Algorithm, *, token: Dim | str = "token", hidden: Dim | str = "hidden"
) -> Schedule:
    """Each tile takes its own tokens, and gathers the sharded weights block by block."""
    return _make("zero3", algorithm, token=token, hidden=hidden)
