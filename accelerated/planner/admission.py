"""Admits a call whole, splits it, or refuses it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from .accounting import Call, ModelShape
from .ordering import Run, sort_rows
from .packing import Plan, build_plans
from .pricing import Cost, Pricing


@dataclass(frozen=True, eq=False)
class Admission:
    """Plans in run order. All their graphs may be alive at once within `required_bytes`."""

    plans: tuple[Plan, ...]
    required_bytes: int
    available_bytes: float
    trusted: bool

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """Each plan's input indices. Together they name every request once, inactive ones too."""
        return tuple(plan.request_indices for plan in self.plans)


class AdmissionError(RuntimeError):
    """Nothing that was tried fits. `required_bytes` is the smallest budget that would have been enough."""

    def __init__(
        self, message: str, required_bytes: int, available_bytes: int, active_tokens: int, logical_tokens: int
    ) -> None:
        super().__init__(message, required_bytes, available_bytes, active_tokens, logical_tokens)
        self.required_bytes = required_bytes
        self.available_bytes = available_bytes
        self.active_tokens = active_tokens
        self.logical_tokens = logical_tokens

    def __str__(self) -> str:
        return self.args[0]


def refusal(
    subject: str,
    required_bytes: int,
    available_bytes: int,
    active_tokens: int,
    logical_tokens: int,
    hint: str = "",
) -> AdmissionError:
    message = (
        f"{subject} requires {required_bytes:,} bytes and {available_bytes:,} are available "
        f"({active_tokens:,} active tokens of {logical_tokens:,} in total). The search was bounded to "
        "the whole and to balanced splits into 2, 4, ... chunks, so another split might fit. Requests that "
        "are given together keep all their graphs until one backward: pass them to `waves` or `run_waves` as "
        "separate items, or turn on recomputation (gradient checkpointing) and start a new planner. Else try "
        f"shorter requests, fewer outputs (logits are the largest), no_grad=True, or free some memory.{hint}"
    )
    return AdmissionError(message, required_bytes, available_bytes, active_tokens, logical_tokens)


_UNMEASURED = (
    " This estimate goes beyond what was measured: observing smaller work of this kind may lower it."
)


def split_bytes(costs: Sequence[Cost]) -> int:
    """Every graph stays alive, and one chunk at a time needs its transient memory on top."""
    retained_bytes = sum(cost.retained_bytes for cost in costs)
    return retained_bytes + max(cost.required_bytes - cost.retained_bytes for cost in costs)


def _splits(run: Run) -> Iterator[list[Run]]:
    """The whole run, then 2, 4, ... chunks balanced on active tokens, ending with one row in each."""
    yield [run]
    ends = list(accumulate(row.length for row in run.rows))
    count = 1
    while count < len(ends):
        count = min(2 * count, len(ends))
        cuts = [0]
        for done in range(1, count):
            balanced = bisect_left(ends, -(-ends[-1] * done // count)) + 1
            cuts.append(min(max(balanced, cuts[-1] + 1), len(ends) - (count - done)))
        yield [run.cut(start, stop) for start, stop in pairwise([*cuts, len(ends)])]


def admit_call(
    call: Call,
    available_bytes: float,
    pricing: Pricing,
    shape: ModelShape,
    tp: int,
    subject: str = "the call",
) -> Admission:
    run = sort_rows(call.rows, shape)
    tried: list[tuple[int, bool]] = []
    for chunks in _splits(run):
        costs = [pricing.price(chunk.load(shape, tp)) for chunk in chunks]
        required_bytes, trusted = split_bytes(costs), all(cost.trusted for cost in costs)
        if required_bytes <= available_bytes:
            # The sort is stable, so ties keep the canonical order.
            order = sorted(
                range(len(chunks)), key=lambda i: costs[i].retained_bytes - costs[i].required_bytes
            )
            plans = build_plans([chunks[i] for i in order], call.inactive(), call.lengths, shape, tp)
            return Admission(plans, required_bytes, available_bytes, trusted)
        tried.append((required_bytes, trusted))
    required_bytes, trusted = min(tried)
    active_tokens = sum(row.length for row in call.rows)
    hint = "" if trusted else _UNMEASURED
    raise refusal(subject, required_bytes, int(available_bytes), active_tokens, sum(call.lengths), hint)
