"""Measurements kept in bounded space, such that none is ever forgotten."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .accounting import Share
from .checks import fields, listed, whole

MAX_SAMPLES = 512
FINEST_BITS = 8

Point = tuple[int, ...]  # the share without gradients, then the share with them


class Sample(NamedTuple):
    """The costliest measurement of a cell. No measurement in the cell was smaller than `corner`."""

    cost_bytes: int
    point: Point
    corner: Point

    @property
    def no_grad(self) -> Share:
        return Share(*self.point[:3])

    @property
    def grad(self) -> Share:
        return Share(*self.point[3:])

    def merge(self, other: "Sample") -> "Sample":
        return max(self, other)._replace(corner=tuple(map(min, self.corner, other.corner)))


class Samples:
    """Measurements whose sizes agree in their leading bits share a cell. Too many cells make them widen.

    Merging takes only maxima and minima, so the order of the measurements does not matter.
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
        sliver_bits = sample.cost_bytes.bit_length() - self._bits - 2
        cell = [sample.cost_bytes.bit_length()]
        for share in (sample.no_grad, sample.grad):
            dropped = max(0, share.live_tokens.bit_length() - self._bits)
            cell += [dropped, share.live_tokens >> dropped, share.output_bytes >> max(0, sliver_bits)]
            cell.append(share.head_tokens.bit_length())
        return tuple(cell)

    def dump(self) -> Any:
        samples = [[sample.cost_bytes, list(sample.point), list(sample.corner)] for sample in self]
        return {"bits": self._bits, "samples": samples}

    @classmethod
    def read(cls, name: str, data: Any) -> "Samples":
        bits, entries = fields(name, data, ("bits", "samples"))
        samples = cls(whole("bits", bits, least=0, most=FINEST_BITS))
        for entry in listed("samples", entries):
            cost_bytes, point, corner = listed("a sample", entry, 3)
            sample = Sample(whole("a sample's bytes", cost_bytes, least=0), _point(point), _point(corner))
            if any(low > size for low, size in zip(sample.corner, sample.point, strict=True)):
                raise ValueError("a sample's corner exceeds its sizes")
            shares = [share for share in (sample.no_grad, sample.grad) if any(share)]
            if not shares or not all(share.live_tokens and share.output_bytes for share in shares):
                raise ValueError("a sample needs both tokens and outputs")
            samples.add(sample)
        return samples


def _point(data: Any) -> Point:
    return tuple(whole("a sample's size", size, least=0) for size in listed("a sample's sizes", data, 6))
