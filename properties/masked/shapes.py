"""Holds the shape of a result against the declared `output`, so that a wrong one is never a finding."""

from collections.abc import Sequence

from ...reference.masked.layout import Layout
from .protocol import CannotCheck

_MEANINGS = {"scalar": "one result for the whole batch", "row": "[B, ...]", "token": "[B, T, ...]"}
OUTPUTS = tuple(_MEANINGS)


def _leading(kind: str, layout: Layout) -> tuple[int, ...]:
    return (len(layout), len(layout[0].mask))[: OUTPUTS.index(kind)]


class WrongShape(CannotCheck):
    def __init__(self, kind: str, shape: tuple[int, ...], layout: Layout, remedy: str) -> None:
        super().__init__(
            f"returned the shape {list(shape)} for a mask of {list(_leading('token', layout))}, "
            f'but output="{kind}" means {_MEANINGS[kind]}. {remedy}'
        )


def own_shape(kind: str, shape: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    """What is left of `shape` after the batch's own dimensions."""
    leading = _leading(kind, layout)
    if shape[: len(leading)] != leading:
        raise WrongShape(kind, shape, layout, "Return that shape, or declare another output")
    return shape[len(leading) :]


def require_declared_kind(kind: str, samples: Sequence[tuple[tuple[int, ...], Layout]]) -> None:
    """`samples` are one output's shapes for batches of different sizes. One alone could fit by chance."""

    def fits(kind: str) -> bool:
        return all(shape[: OUTPUTS.index(kind)] == _leading(kind, layout) for shape, layout in samples)

    actual = next(filter(fits, reversed(OUTPUTS)))
    if actual != kind:
        raise WrongShape(kind, *samples[0], f'Declare output="{actual}"')
    for axis in range(OUTPUTS.index(kind), min(len(shape) for shape, _ in samples)):
        for own, name in enumerate("BT"):
            if all(shape[axis] == _leading("token", layout)[own] for shape, layout in samples):
                remedy = f"Its dimension {axis} follows {name}: move that to the front, or reduce over it"
                raise WrongShape(kind, *samples[0], remedy)
