"""The cause of a finding: makes its case clean, records both arrangements, and asks where they part."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

from hypothesis.errors import UnsatisfiedAssumption

from ..kit.finding import Cause, Misdeclared, Raised
from ..kit.parting import Runs, agreed, where_they_part
from ..kit.recording import Recording
from ..trace import NeedsFreshRun
from .arrangements import NOTHING, Arrangement, Grid, Watched, lay_out
from .batches import Batches
from .cases import Case, Rows
from .declaration import Declaration
from .judging import Disagreement
from .protocol import Batch, MaskedSubject

_MORE_TOKENS = 2
# No further case is begun after this long.
_SECONDS = 5.0


class RecordingSubject(MaskedSubject, Protocol):
    def record(self, batches: Sequence[Batch], *, on_ranks: bool) -> list[Recording]: ...


def _variants(declaration: Declaration, case: Case[Any]) -> Iterator[Case[Any]]:
    """A shrunk case's round values agree by accident. Rows of one length can be given with no padding."""
    rows = case.rows
    longest = max(rows.lengths)
    longer = [min(length + _MORE_TOKENS, declaration.max_tokens) for length in rows.lengths]
    yield replace(case, rows=rows.redrawn(0))
    yield replace(case, rows=replace(rows, lengths=longer).redrawn(1))
    if min(rows.lengths) < longest:
        change = replace(case.change, padding=max(case.change.padding, 1))
        for round, length in enumerate((min(rows.lengths), max(longer))):
            yield Case(rows.with_lengths([length] * len(rows.lengths)).redrawn(2 + round), change)
    yield from (replace(case, rows=rows.redrawn(round)) for round in range(4, 8))
    yield case


def _only_what_takes_part(rows: Rows, plain: Arrangement) -> Arrangement | None:
    """The same outputs, from batches with no masked place and no token that the law leaves out."""
    watched = plain.watched
    if watched.rows or watched.before:
        lengths, size = watched.before or rows.lengths, rows.group_size
        kept = sorted(set(watched.rows)) or range(len(lengths))
        groups = [list(kept[start : start + size]) for start in range(0, len(kept), size)]
        parts = [lay_out(lengths).taking(group) for group in groups]
        parts = [Grid(part.rows, part.tokens[:, : part.tokens.max() + 1]) for part in parts]
        return Arrangement("only what takes part", parts, watched=Watched(watched.left_out), tight=True)
    if len(set(rows.lengths)) > 1:
        return None
    return replace(plain, title="no padding", parts=[lay_out(rows.lengths)], tight=True)


def _lines(arrangement: Arrangement) -> set[tuple[int, bytes]]:
    return {(row, own.tobytes()) for part in arrangement.parts for row, own in zip(*part, strict=True)}


class _Pair:
    """It is clean if every value of the reference ought to occur in the other run."""

    def __init__(
        self, subject: RecordingSubject, found: Disagreement, reference: Arrangement, other: Arrangement
    ) -> None:
        self._subject, self._sides = subject, (reference, other)
        self._batches = Batches(subject.declaration, found.trial.rows, found.trial.precision)
        self._has_one_side = len(found.sides) == 1
        frames = [batch.frame for batch in self._batches.of(reference)]
        is_padded = not all(frame.packed or frame.rows_are_alike for frame in frames)
        is_redrawn = other.redrawn is not None and reference.is_laid_out_as(other)
        is_redrawn |= other.redrawn is not None and other.redrawn.in_the_context
        keeps_its_padding = _lines(reference) <= _lines(other) and not other.refill and not reference.tight
        self.is_clean = not is_redrawn and (not is_padded or keeps_its_padding)
        self._share = 1.0
        if is_redrawn or (is_padded and other.refill):
            axis = found.trial.rows.axis
            places = frames[0].watched(axis, reference.watched)
            in_the_context = other.redrawn and other.redrawn.in_the_context
            self._share = float((frames[0].loss_mask(axis) if in_the_context else places).mean())

    def _masked_widths(self) -> frozenset[int]:
        frames = [batch.frame for batch in self._batches.of(self._sides[1])]
        has_context = bool(self._subject.declaration.scored)
        return frozenset(
            f.grid.shape[1] for f in frames if not f.packed and (has_context or not f.rows_are_alike)
        )

    @cached_property
    def _runs(self) -> Runs | None:
        with suppress(Raised, UnsatisfiedAssumption):
            references, others = (
                self._subject.record(self._batches.of(side), on_ranks=bool(side.ranks and side.parts[1:]))
                for side in self._sides
            )
            reference, other = self._sides
            has_idle_rows = any(NOTHING in part.rows for part in other.parts)
            has_parts = bool(other.parts[1:] or other.micro_batch_size) and not has_idle_rows
            titles = (reference.title, other.title)
            return Runs(references, others, titles, self._share, self._masked_widths(), has_parts)
        return None

    def cause_of(self, output: str) -> Cause | None:
        """A gradient at a masked place has no counterpart, but the leak that sent it there may have one."""
        if self._runs is None:
            return None
        outputs = list(self._runs.references[0].outputs) if self._has_one_side else [output]
        cause = where_they_part(self._runs, outputs)
        return cause and replace(cause, sure=cause.sure and self.is_clean)


def _pairs(subject: RecordingSubject, found: Disagreement) -> list[_Pair]:
    plain, other = found.sides[0], found.sides[-1]
    pairs = [_Pair(subject, found, plain, other)] if plain is not other else []
    if not any(pair.is_clean for pair in pairs) and (bare := _only_what_takes_part(found.trial.rows, plain)):
        pairs[:0] = [_Pair(subject, found, bare, side) for side in dict.fromkeys((other, plain))]
    return pairs


def causes(
    subject: RecordingSubject, check: Callable[[Any, Any], object], case: Case[Any], outputs: Sequence[str]
) -> dict[str, Cause]:
    """For those of the outputs that have one. `check` is the broken law's."""
    deadline, variants = time.monotonic() + _SECONDS, _variants(subject.declaration, case)
    tried: list[tuple[set[str], list[_Pair]]] = []

    def breaking_cases(output: str) -> Iterator[list[_Pair]]:
        yield from (pairs for broken, pairs in tried if output in broken)
        while time.monotonic() < deadline and (variant := next(variants, None)):
            try:
                check(subject, variant)
            except Disagreement as found:
                tried.append(({finding.output for finding in found.findings}, _pairs(subject, found)))
                yield from [tried[-1][1]] if output in tried[-1][0] else []
            except (Misdeclared, NeedsFreshRun, UnsatisfiedAssumption):
                pass

    def opinions(output: str, *, clean: bool) -> Iterator[Cause]:
        for pairs in breaking_cases(output):
            answers = (pair.cause_of(output) for pair in pairs if pair.is_clean == clean)
            yield from islice(filter(None, answers), 1)

    found_causes = {}
    for output in outputs:
        for clean in (True, False):
            if output not in found_causes and (two := list(islice(opinions(output, clean=clean), 2))):
                found_causes[output] = agreed(two[0], two[1] if two[1:] else None)
    return found_causes
