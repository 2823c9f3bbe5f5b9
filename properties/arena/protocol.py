"""What an arena must offer to be checked. All that crosses this line is plain data."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from ...reference import Extent
from .cases import Form, PhraseList

FEATURES: frozenset[str] = frozenset(
    {
        "addresses",
        "alphas",
        "compact",
        "eos",
        "finite-alpha",
        "fused",
        "graphs",
        "layout",
        "limit",
        "narrow-ints",
        "reserve",
        "state-dict",
        "texts",
        "twin",
    }
)
"""Every name that an arena subject may list."""


class Full(Exception):
    """The arena refused to grow past its limit."""


class Batch(NamedTuple):
    states: Sequence[int]
    model_ids: Sequence[int]
    eos_id: int | None = None
    form: Form = Form()


class Table(NamedTuple):
    """[B, V] each."""

    scores: Sequence[Sequence[float]]
    next_states: Sequence[Sequence[int]]


class Built(NamedTuple):
    """The subject's own tree, and what it takes up in the two stores."""

    tree: Any
    state_count: int = 0
    arc_count: int = 0


class Slot(NamedTuple):
    live: bool
    alpha: float
    extent: Extent


class Layout(NamedTuple):
    slots: Sequence[Slot]
    state_capacity: int
    arc_capacity: int


class Arena(Protocol):
    """A method whose docstring names a feature is called only if the subject lists that feature."""

    def add(self, tree: Any, alpha: Any) -> int: ...

    def remove(self, model_id: int, *, as_tensor: bool = False) -> None: ...

    def has_models(self) -> bool: ...

    def root_state(self) -> int: ...

    def advance(self, batch: Batch) -> Table: ...

    def compact(self) -> None:
        """Feature "compact". An arena without it must close every gap at once."""
        ...

    def reserve(self, models: int, states: int, arcs: int) -> None:
        """Feature "reserve"."""
        ...

    def layout(self) -> Layout:
        """Feature "layout"."""
        ...

    def addresses(self) -> Sequence[int]:
        """Feature "addresses": those that a captured graph would use."""
        ...

    def load_from(self, saved: Any) -> None:
        """Feature "state-dict": take on the state of `saved`, another arena, by way of bytes."""
        ...

    def advance_twin(self, batch: Batch) -> Table:
        """Feature "twin": `advance` on the other backend."""
        ...

    def boost(self, logits: Sequence[Sequence[float]], batch: Batch, dtype: str) -> Sequence[Sequence[float]]:
        """Feature "fused": the logits after `boost_`, held as torch's `dtype`."""
        ...

    def step(self, tokens: Sequence[int], batch: Batch) -> Sequence[int]:
        """Feature "fused"."""
        ...

    def step_texts(self, texts: Sequence[Sequence[int]], batch: Batch) -> Sequence[int]:
        """Feature "texts": each row's state after its text. All are of one length, and may hold blanks."""
        ...

    def alphas(self, model_ids: Sequence[int]) -> Sequence[float]:
        """Feature "alphas"."""
        ...

    def capture(self, batch_size: int, eos_id: int | None) -> Callable[[Batch], Table]:
        """Feature "graphs": capture `advance`, and return a function that replays it on a batch."""
        ...


class ArenaSubject(Protocol):
    """Further features: "eos", "narrow-ints" (int8, int16), "finite-alpha" (NaN is refused) and "limit"."""

    features: frozenset[str]
    scorings: tuple[Literal["exact", "nemo"], ...]

    def comparable(self, phrases: PhraseList) -> PhraseList:
        """The nearest list on which the subject promises the oracle's scores."""
        ...

    def build(self, phrases: PhraseList, vocab_size: int) -> Built: ...

    def new_arena(
        self, vocab_size: int, on_move: Callable[[], None], headroom_bytes: int | None
    ) -> Arena: ...
