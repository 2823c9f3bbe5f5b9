"""The changes of the stream family. Sizes are clipped and indices wrap, so each fits any rows."""

from dataclasses import dataclass, field
from typing import Any

from ..kit.sizes import MOST_TOKENS
from ..law import require
from ..masked.cases import Future, Padding, Redraw


def _sizes() -> Any:
    return field(default_factory=list, metadata={"least": 1})


def _require_counts(name: str, values: object, least: int) -> None:
    valid = isinstance(values, list) and all(type(n) is int and least <= n <= MOST_TOKENS for n in values)
    require(valid, f"{name} takes whole numbers from {least} to {MOST_TOKENS}")


@dataclass(frozen=True)
class Chunks(Padding):
    tail: list[int] = _sizes()
    """The sizes of the chunks after the first."""

    def __post_init__(self) -> None:
        _require_counts("tail", self.tail, 1)

    def sizes(self, width: int, shortest: int) -> list[int]:
        """Of all chunks. Rows end together, and the first chunk holds a token of each."""
        later, room = list[int](), shortest - 1
        for size in reversed(self.tail):
            later, room = [min(size, room), *later], max(0, room - size)
        return [width - sum(later), *filter(None, later)]


@dataclass(frozen=True)
class LaterTokens(Chunks, Future):
    """The stream is cut into chunks, and its later tokens get other values."""


@dataclass(frozen=True)
class EarlierStream(Chunks, Redraw):
    earlier: list[int] = _sizes()
    """The sizes of its chunks."""
    earlier_rows: int = 0
    """With 0, it has as many as the case."""
    afresh: bool = False
    """Whether the case's own stream is compared with its run in a fresh process."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts("earlier", self.earlier, 1)
        _require_counts("earlier_rows", [self.earlier_rows], 0)


@dataclass(frozen=True)
class Interrupted(Chunks):
    """The state is changed between two chunks."""

    again: int = 0
    """After how many of the next chunks that happens too."""
    pads: list[int] = field(default_factory=list)
    """For each row, how many tokens it gives up for padding on the left, if the function takes that."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts("again", [self.again], 0)
        _require_counts("pads", self.pads, 0)


@dataclass(frozen=True)
class Reordering(Interrupted):
    sources: list[int] = field(default_factory=list)
    """For each row, the one that it follows. Each further reordering rotates this list by one."""
    reorder_after: int = 0
    """The number of a chunk."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts("sources", self.sources, 0)
        _require_counts("reorder_after", [self.reorder_after], 0)


@dataclass(frozen=True)
class Rewinding(Interrupted, Redraw):
    draft: list[int] = _sizes()
    """The sizes of the chunks that are fed and then taken back."""
    rewind_after: int = 0
    """The number of a chunk."""
    joined: bool = False
    """Whether the first of them comes in one call with that chunk, as when a draft is partly accepted."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts("draft", self.draft, 1)
        _require_counts("rewind_after", [self.rewind_after], 0)


@dataclass(frozen=True)
class AnyStream(Reordering, Rewinding):
    is_for_diff = True
