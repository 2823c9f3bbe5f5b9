"""Sorts rows so that shared prefixes are neighbours, and counts what the neighbours share."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from .accounting import TOKEN_BYTES, GroupKey, Load, ModelShape, Row, Tally


def common_tokens(left: bytes, right: bytes, guess: int = 0) -> int:
    """The length of the prefix that two keys share. A right guess costs a tenth of a search."""
    if left[:TOKEN_BYTES] != right[:TOKEN_BYTES]:
        return 0
    cut, after = guess * TOKEN_BYTES, (guess + 1) * TOKEN_BYTES
    if left[cut:after] != right[cut:after] and len(left) >= cut and right.startswith(memoryview(left)[:cut]):
        return guess
    count = min(len(left), len(right)) // TOKEN_BYTES
    differs = np.frombuffer(left, np.int64, count) != np.frombuffer(right, np.int64, count)
    first = int(differs.argmax())
    return first if differs[first] else count


class Run(NamedTuple):
    """Rows in canonical order, each with the number of leading tokens it shares with the row before it.

    In sorted order no earlier row shares more than the neighbour does, so these counts are exact for
    every slice: one sort prices every chunk of every split.
    """

    rows: list[Row]
    shared: list[int]

    def cut(self, start: int, stop: int) -> "Run":
        return Run(self.rows[start:stop], [0, *self.shared[start + 1 : stop]])

    def groups(self) -> list["Run"]:
        runs, start = [], 0
        for _, rows in groupby(self.rows, attrgetter("group")):
            runs.append(self.cut(start, start + len(list(rows))))
            start += len(runs[-1].rows)
        return runs

    def load(self, shape: ModelShape, tp: int) -> Load:
        tally, start = Tally(shape, tp), 0
        for (group, outputs), alike in groupby(self.rows, attrgetter("group", "outputs")):
            lengths = [row.length for row in alike]
            tally.add(group, outputs, lengths, sum(self.shared[start : start + len(lengths)]))
            start += len(lengths)
        return tally.load()


def _group_rank(group: GroupKey) -> tuple[bool, str, bool]:
    checkpoint, grad_enabled = group
    return checkpoint is not None, checkpoint or "", grad_enabled


def sort_rows(rows: Sequence[Row], shape: ModelShape) -> Run:
    """By checkpoint, grad mode, tokens and outputs: input order only separates interchangeable rows.

    Rows that share nothing go by length before tokens, so that the chunks of a split need little padding.
    """
    by_group: dict[GroupKey, list[Row]] = {}
    for row in rows:
        by_group.setdefault(row.group, []).append(row)
    run = Run([], [])
    for group in sorted(by_group, key=_group_rank):
        members = by_group[group]
        # Two stable sorts, because a sort on plain bytes is much quicker than one on tuples.
        members.sort(key=attrgetter("outputs"))
        members.sort(key=attrgetter("key"))
        if not shape.share_prefixes:
            run.rows.extend(sorted(members, key=attrgetter("length")))
            run.shared.extend([0] * len(members))
            continue
        run.rows.extend(members)
        previous, guess = b"", 0
        for row in members:
            run.shared.append(common_tokens(previous, row.key, guess))
            # Completions of one prompt all part at the same place.
            previous, guess = row.key, run.shared[-1] or guess
    return run
