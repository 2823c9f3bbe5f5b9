"""What a planner must offer to be checked. All that crosses this line is plain data."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from ...reference import Price, Profile, Row
from ...reference.planner.accounting import Group
from .cases import Setup

T = TypeVar("T")

FEATURES: frozenset[str] = frozenset(
    {"art-pricing", "lower-bound", "ranks", "sampling", "tight-pricing", "waves", "widest-waves"}
)
"""Every name that a planner subject may list."""


class Refused(Exception):
    """The planner found no way to fit a call."""

    def __init__(self, required_bytes: int, available_bytes: int, logical_tokens: int) -> None:
        super().__init__(required_bytes, available_bytes, logical_tokens)
        self.required_bytes = required_bytes
        self.available_bytes = available_bytes
        self.logical_tokens = logical_tokens


class Placement(NamedTuple):
    """Where one request lies in its group's packed tensors, and what they hold there."""

    rows: Sequence[int]
    tokens: Sequence[int | None]
    positions: Sequence[int | None]
    parents: Sequence[int | None] | None = None


class Plan(NamedTuple):
    """Only `active_tokens` may be None, if the subject keeps no such figure.

    `placements` has every active request by its index, or is empty if the subject packs no tensors.
    """

    groups: frozenset[Group]
    packed_tokens: int
    active_tokens: int | None
    logical_tokens: int
    output_bytes: int
    placements: dict[int, Placement]


class Admission(NamedTuple):
    """Request indices chunk by chunk in run order, and the price of each chunk as it was built."""

    chunks: Sequence[Sequence[int]]
    prices: Sequence[Price]
    required_bytes: int


class Wave(NamedTuple):
    indices: Sequence[int]
    prices: Sequence[Price]
    required_bytes: int
    logical_tokens: int


class Planner(Protocol):
    """A method whose docstring names a feature is called only if the subject lists that feature."""

    def plan(self, rows: Sequence[Row]) -> Plan: ...

    def price(self, rows: Sequence[Row]) -> Price: ...

    def observe(self, rows: Sequence[Row], peak_bytes: int, retained_bytes: int | None) -> None: ...

    def learned(self) -> object:
        """A copy of all that was learned, for `==`."""
        ...

    def admit(self, rows: Sequence[Row], available_bytes: int) -> Admission:
        """Raises `Refused`."""
        ...

    def waves(self, items: Sequence[Sequence[Row]], available_bytes: int) -> Iterator[Wave]:
        """Feature "waves". Lazy, and raises `Refused`."""
        ...

    def lower_bound(self, rows: Sequence[Row]) -> Price:
        """Feature "lower-bound": what the split search prunes with. `trusted` is ignored."""
        ...

    def profile(self, rows: Sequence[Row]) -> Profile | None:
        """Feature "art-pricing"."""
        ...


class PlannerSubject(Protocol):
    """Further features, which add no method: "sampling", "tight-pricing" and "widest-waves"."""

    features: frozenset[str]

    def new_planner(self, setup: Setup) -> Planner: ...

    def on_ranks(self, setups: Sequence[Setup], work: Callable[[int, Planner], T]) -> list[T]:
        """Feature "ranks": run `work(rank, planner)` on connected planners, all at once."""
        ...
