"""Measurements kept in bounded space, such that none is ever forgotten."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .accounting import Share
from .checks import fields, listed, whole

MAX_SAMPLES = 512
FINEST_BITS = 8
ENOUGH_REPEATS = 3  # counting stops here, so that a steady run stops changing its samples
_COST_BITS = 3

Point = tuple[int, ...]  # the share without gradients, then the share with them


class Sample(NamedTuple):
    """The costliest measurement of a cell. No measurement in the cell was smaller than `corner`."""

    cost_bytes: int
    point: Point
    corner: Point
    repeats: int = 1  # how many measurements fell in the cell

    @property
    def no_grad(self) -> Share:
        return Share(*self.point[:3])

    @property
    def grad(self) -> Share:
        return Share(*self.point[3:])

    def merge(self, other: "Sample") -> "Sample":
        return max(self, other)._replace(
            corner=tuple(map(min, self.corner, other.corner)),
            repeats=min(ENOUGH_REPEATS, self.repeats + other.repeats),
        )


class Samples:
    """Measurements whose sizes agree in their leading bits share a cell. Too many cells make them widen.

    Merging takes only maxima, minima and counts, so the order of the measurements does not matter.
    """

    def __init__(self, bits: int = FINEST_BITS) -> None:
        self._bits = bits
        self._cells: dict[Point, Sample] = {}

    def __iter__(self) -> Iterator[Sample]:
        return iter(sorted(self._cells.values()))

    def add(self, sample: Sample) -> bool:
        """Returns whether anything changed."""
        changed = self._place(sample)
        while len(self._cells) > MAX_SAMPLES and self._bits > 0:
            old, self._cells = self._cells, {}
            self._bits -= 1
            for kept in old.values():
                self._place(kept)
        return changed

    def _place(self, sample: Sample) -> bool:
        cell = self._cell(sample)
        old = self._cells.get(cell)
        self._cells[cell] = sample if old is None else old.merge(sample)
        return self._cells[cell] != old

    def _cell(self, sample: Sample) -> Point:
        # Outputs that are a sliver of the cost must not use up cells, so they are placed more coarsely.
        cost_bits = sample.cost_bytes.bit_length()
        sliver_bits = cost_bits - self._bits - 2
        cell = [cost_bits, sample.cost_bytes >> max(0, cost_bits - min(self._bits, _COST_BITS))]
        for share in (sample.no_grad, sample.grad):
            dropped = max(0, share.live_tokens.bit_length() - self._bits)
            cell += [dropped, share.live_tokens >> dropped, share.output_bytes >> max(0, sliver_bits)]
            cell.append(share.head_tokens.bit_length())
        return tuple(cell)

    def dump(self) -> Any:
        samples = []
        for sample in self:
            entry = [sample.cost_bytes, list(sample.point), list(sample.corner)]
            samples.append(entry if sample.repeats == 1 else [*entry, sample.repeats])
        return {"bits": self._bits, "samples": samples}

    @classmethod
    def read(cls, name: str, data: Any) -> "Samples":
        bits, entries = fields(name, data, ("bits", "samples"))
        samples = cls(whole("bits", bits, least=0, most=FINEST_BITS))
        for entry in listed("samples", entries):
            sample = _sample(listed("a sample", entry))
            if any(low > size for low, size in zip(sample.corner, sample.point, strict=True)):
                raise ValueError("a sample's corner exceeds its sizes")
            shares = [share for share in (sample.no_grad, sample.grad) if any(share)]
            if not shares or not all(share.live_tokens and share.output_bytes for share in shares):
                raise ValueError("a sample needs both tokens and outputs")
            samples.add(sample)
        return samples


def _sample(entry: list[Any]) -> Sample:
    if len(entry) not in (3, 4):
        raise ValueError("a sample must be a list of 3 or 4 entries")
    cost_bytes, point, corner = entry[:3]
    repeats = whole("a sample's repeats", entry[3], least=1, most=ENOUGH_REPEATS) if entry[3:] else 1
    return Sample(whole("a sample's bytes", cost_bytes, least=0), _point(point), _point(corner), repeats)


def _point(data: Any) -> Point:
    return tuple(whole("a sample's size", size, least=0) for size in listed("a sample's sizes", data, 6))
