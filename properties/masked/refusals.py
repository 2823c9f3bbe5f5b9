"""Tells a function that breaks on padding from one that takes no such rows, by trying them unpadded."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from ..kit.comparing import share_without_a_number
from ..kit.finding import Finding, nan_refusal
from ..trace import trace
from . import display
from .protocol import Batch
from .running import ArrangementRun, Trial

_HOW_TO_DECLARE = (
    "Check each input's range, shape= and dtype=. If it takes no such rows, declare min_tokens= or "
    "max_tokens=, or discard them in the gate with hypothesis.assume"
)
_HOW_TO_JOIN = "With ranks=, bystander starts the process group. Take init_process_group out"
_HOW_TO_AVOID_NAN = "Narrow the inputs' ranges, raise min_tokens=, or leave that output out of the result"
# A failure that half of all values cause survives these once in 65,536 times.
_REDRAWS = 16
_FEW_ROWS, _MANY_ROWS, _FEW_TOKENS = 4, 16, 8


def _padding_is_the_cause(
    trial: Trial, done: ArrangementRun, fails: Callable[[ArrangementRun], bool]
) -> bool:
    """Whether as many rows with no padding pass, at each length, and other values do not help."""
    rows = trial.rows
    if all(frame.rows_are_alike for frame in done.frames):
        return False
    count, others = len(rows.lengths), rows.other_lengths
    own_sizes = sorted(set(zip(rows.lengths, *others.values(), strict=True)))
    sizes = [*((count, *own) for own in own_sizes), *(grid.shape for grid in done.arrangement.parts)]
    for count, length, *along_others in dict.fromkeys(sizes):
        unpadded = trial.run_unpadded(length, count, dict(zip(others, along_others, strict=False)))
        if unpadded is None or unpadded.raised or fails(unpadded):
            return False
    redrawn = (trial.with_rows(trial.rows.redrawn(n)).run_again(done.arrangement) for n in range(_REDRAWS))
    return all(other is None or other.raised or fails(other) for other in redrawn)


def _own_limit(trial: Trial, width: int) -> int | None:
    """The most tokens that the function takes with no padding, if that is less than `width`."""
    count, declaration = min(len(trial.rows.lengths), _FEW_ROWS), trial.declaration

    def takes(length: int) -> bool:
        return trial.answers_unpadded(length, count)

    # A function that takes only multiples of some block has no limit here.
    next_power = min(2 ** width.bit_length(), declaration.max_tokens)
    # A stream may take only a few tokens in one call.
    is_too_short_to_tell = width <= _FEW_TOKENS and not declaration.carries_state
    if is_too_short_to_tell or takes(width) or takes(next_power):
        return None
    shorter = (max(width >> shift, declaration.min_tokens) for shift in range(1, width.bit_length()))
    if (taken := next(filter(takes, shorter), None)) is None:
        return None
    return taken + bisect_left(range(taken + 1, width), True, key=lambda length: not takes(length))


def _is_too_large(trial: Trial, batch: Batch) -> bool:
    """It makes no difference whose code sets the limit: a gate, too, may hold a table of positions."""
    count, width = batch.grid.shape
    width = batch.script.most_tokens(width) if batch.script else width
    trace.limit = _own_limit(trial, width)
    if trace.limit is not None:
        return True
    has_many_rows = count > _MANY_ROWS
    return (
        has_many_rows
        and not trial.answers_unpadded(width, count)
        and trial.answers_unpadded(width, _FEW_ROWS)
    )


def _refuses_the_batch(trial: Trial, failed: ArrangementRun, answered: ArrangementRun) -> bool:
    """Rows that raise only once they are cut apart were taken as a whole, and that is no refusal."""
    grid, *more = failed.arrangement.parts
    redrawn = failed.arrangement.redrawn or answered.arrangement.redrawn
    if redrawn and not redrawn.in_the_context:
        return True  # The values that differ take part, and the function may refuse them.
    if more or grid.shape in [other.shape for other in answered.arrangement.parts]:
        return False
    return not trial.answers_unpadded(grid.shape[1], grid.shape[0])


def judge_exception(trial: Trial, runs: Sequence[ArrangementRun]) -> list[Finding]:
    """For runs of which one raised. It gives no finding for a refusal, and notes that in `trace`."""
    failed = [done for done in runs if done.raised]
    answered = [done for done in runs if not done.raised]
    done = next((done for done in failed if done.raised and done.raised.failed_check), failed[0])
    raised = done.raised
    assert raised is not None
    if raised.failed_check:
        return [display.exception(trial, runs, done, finding) for finding in raised.findings()]
    if not _is_too_large(trial, done.batches[len(done.answers)]):
        finding, *_ = raised.findings()
        if answered:
            is_broken = not _refuses_the_batch(trial, done, answered[0])
        else:
            is_broken = any(_padding_is_the_cause(trial, each, lambda _: False) for each in failed)
        if is_broken:
            return [display.exception(trial, runs, done, finding)]
    joins_again = trial.declaration.ranks and "process group twice" in str(raised)
    trace.refusals.append(raised.refusal("result", _HOW_TO_JOIN if joins_again else _HOW_TO_DECLARE))
    return []


def judge_nan(trial: Trial, runs: Sequence[ArrangementRun], output: str) -> list[Finding]:
    """For an output that is NaN in the same places in every run."""
    for done in runs:
        if _padding_is_the_cause(trial, done, lambda other: other.has_nan(output)):
            return [display.nan_from_padding(trial, done, output)]
    share = share_without_a_number(runs[0].outputs[output].values)
    trace.refusals.append(nan_refusal(output, share, _HOW_TO_AVOID_NAN))
    return []
