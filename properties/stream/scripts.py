"""How a batch is fed to a function that carries a state. `reference/stream/cuts.py` is the oracle."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..masked.arrangements import Arrangement, lay_out
from ..masked.batches import Batches
from ..masked.cases import Case, Rows
from ..masked.declaration import Declaration
from ..masked.protocol import Batch
from .cases import Chunks, EarlierStream, Interrupted, Reordering, Rewinding

_MAX_NAMED_CHUNKS = 5
# Apart from the values that `future-inert` draws, and from those with which a finding is looked into.
_FIRST_REDRAW = 50


class Reorder(NamedTuple):
    orders: dict[int, list[int]]
    """By the chunk that each follows."""
    from_the_start: bool
    """Each row is then fed the tokens of those that it follows, and `reorder` is not called."""

    def sources(self, chunks: range) -> list[int]:
        """For each row, the one that it follows through the reorderings after those chunks."""
        sources = list(range(len(next(iter(self.orders.values())))))
        for after, order in self.orders.items():
            if after in chunks:
                sources = [sources[row] for row in order]
        return sources


class Draft(NamedTuple):
    after: range
    """The chunks that it follows."""
    batch: Batch
    """Its script cuts it."""
    joined: bool


@dataclass(frozen=True, eq=False)
class Script:
    cuts: Chunks
    shortest: int
    """The tokens of the case's shortest row."""
    reorder: Reorder | None = None
    draft: Draft | None = None
    earlier: Batch | None = None
    """A stream that is fed first."""

    def sizes(self, width: int) -> list[int]:
        return self.cuts.sizes(width, self.shortest)

    def chunk_of_each_place(self, width: int) -> np.ndarray:
        sizes = self.sizes(width)
        return np.repeat(np.arange(len(sizes)), sizes)

    def most_tokens(self, width: int) -> int:
        if not self.draft:
            return width
        return max(width, sum(self.sizes(width)[: self.draft.after.stop]) + self.draft.batch.grid.shape[1])

    def title(self, width: int) -> str:
        first, *later = sizes = self.sizes(width)
        if not later:
            return "one call"
        if len(later) > 1 and set(later) == {1}:
            return f"{first}, then {len(later)} of 1 token"
        more = ", ..." if len(sizes) > _MAX_NAMED_CHUNKS else ""
        return f"chunks of {', '.join(map(str, sizes[:_MAX_NAMED_CHUNKS]))}{more}"


def script_of(case: Case[Chunks]) -> Script:
    return Script(case.change, min(case.rows.lengths))


def _other_stream(declaration: Declaration, rows: Rows, seed: int, count: int, sizes: list[int]) -> Batch:
    others = rows.with_lengths([sum(sizes)] * count).redrawn(_FIRST_REDRAW + seed)
    script = Script(Chunks(tail=sizes[1:]), sum(sizes))
    (batch,) = Batches(declaration, others, "float32").of(
        Arrangement("", [lay_out(others.lengths)], script=script)
    )
    return batch


def after_an_earlier_stream(declaration: Declaration, case: Case[EarlierStream]) -> Script:
    rows, change = case.rows, case.change
    count = change.earlier_rows or len(rows.lengths)
    earlier = _other_stream(declaration, rows, change.redraw, count, change.earlier or [1])
    return replace(script_of(case), earlier=earlier)


def _interrupted_chunks(case: Case[Interrupted], number: int) -> range:
    """Those after which the state is changed. The last is not among them, unless it is the only one."""
    count = max(1, len(script_of(case).sizes(max(case.rows.lengths))) - 1)
    return range(count)[number % count :][: 1 + case.change.again]


def with_reordering(case: Case[Reordering], *, from_the_start: bool) -> Script:
    count, sources = len(case.rows.lengths), case.change.sources or [0]
    orders = {
        after: [sources[(row + turn) % len(sources)] % count for row in range(count)]
        for turn, after in enumerate(_interrupted_chunks(case, case.change.reorder_after))
    }
    return replace(script_of(case), reorder=Reorder(orders, from_the_start))


def with_a_draft(declaration: Declaration, case: Case[Rewinding]) -> Script:
    """The draft is cut short where the stream would pass `max_tokens`."""
    rows, change, script = case.rows, case.change, script_of(case)
    after = _interrupted_chunks(case, change.rewind_after)
    room = max(1, declaration.max_tokens - sum(script.sizes(max(rows.lengths))[: after.stop]))
    sizes = change.draft if 0 < sum(change.draft) <= room else [1]
    draft = _other_stream(declaration, rows, change.redraw, len(rows.lengths), sizes)
    return replace(script, draft=Draft(after, draft, change.joined))
