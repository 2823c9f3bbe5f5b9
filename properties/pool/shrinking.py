"""Cuts a failing history down: first whole members and operations, then each option.

Hypothesis shrinks the choices that made a case, and most of its attempts at a history change all that
follows them. An engine may take a second for one history, so each attempt here removes one definite thing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Any

import hypothesis
from hypothesis.errors import HypothesisException
from hypothesis.strategies import SearchStrategy

from ...reference.pool.projection import Operation
from ..kit.outputs import exact_text
from .cases import Declaration, PoolHistory

_DRAWS_FOR_AN_OPTION = 12

Operations = Sequence[Operation]


def _without(operations: Operations, member: int) -> list[Operation]:
    kept = (Operation(kind, tuple(m for m in members if m != member)) for kind, members in operations)
    return [operation for operation in kept if operation.members]


def _smaller(operations: Operations) -> Iterator[Operations]:
    """The boldest cuts come first. Some are histories that no pool takes."""
    for member in sorted({member for _, members in operations for member in members}, reverse=True):
        yield _without(operations, member)
    length = len(operations)
    while length := length // 2:
        for start in range(len(operations) - length, -1, -length):
            before, run, after = operations[:start], operations[start:][:length], operations[start + length :]
            yield [*before, *after]
            yield [*before, *(operation for operation in run if operation.kind != "step"), *after]
    for index, (kind, members) in enumerate(operations):
        before, after = list(operations[:index]), list(operations[index + 1 :])
        if kind == "pause":
            yield [*before, Operation("leave", members), *_without(after, members[0])]
            if (again := Operation("join", members)) in after:
                after.remove(again)
                yield before + after
        elif kind == "leave":
            yield before + after
        elif kind == "step":
            for member in members:
                yield before + _without([operations[index]], member) + after
            yield [*before, Operation("step", tuple(sorted(members))), *after]


def _size(value: Any) -> tuple[int, str]:
    text = exact_text(value)
    return len(text), text


class _Shrinker:
    def __init__(
        self, declaration: Declaration, case: PoolHistory, still_fails: Callable[[PoolHistory], bool]
    ) -> None:
        self.case = case
        self._declaration, self._still_fails = declaration, still_fails

    def _adopt(self, options: dict[int, dict[str, Any]], operations: Operations) -> bool:
        joining = {members[0] for kind, members in operations if kind == "join"}
        try:
            case = PoolHistory(
                {id: options[id] for id in sorted(joining)}, tuple(operations), self.case.apart
            )
            self._declaration.require_takes(case)
        except ValueError:
            return False
        if not operations or case.to_json() == self.case.to_json() or not self._still_fails(case):
            return False
        self.case = case
        return True

    def cut_operations(self) -> None:
        while any(self._adopt(self.case.options, each) for each in _smaller(self.case.operations)):
            pass

    def renumber(self) -> None:
        new = {old: index for index, old in enumerate(self.case.options)}
        operations = [
            Operation(kind, tuple(new[m] for m in members)) for kind, members in self.case.operations
        ]
        self._adopt({new[old]: options for old, options in self.case.options.items()}, operations)

    def simplify_option(self, name: str, strategy: SearchStrategy[Any], members: Sequence[int]) -> None:
        """Give these members one simpler value. It is drawn, so it is one that the strategy can give."""

        def is_simpler_and_fails(value: Any) -> bool:
            current = self.case.options[members[0]][name]
            if _size(value) == _size(current):
                return True
            if value is not None and (current is None or _size(value) > _size(current)):
                return False
            changed = {id: {**self.case.options[id], name: value} for id in members}
            return self._adopt({**self.case.options, **changed}, self.case.operations)

        settings = hypothesis.settings(max_examples=_DRAWS_FOR_AN_OPTION, database=None, deadline=None)
        with suppress(HypothesisException):
            hypothesis.find(strategy, is_simpler_and_fails, settings=settings, random=Random(0))

    def simplify_options(self) -> None:
        """Members that share a value may have to go on sharing it, so they are tried together first."""
        for name, strategy in self._declaration.options.items():
            sharing: dict[str, list[int]] = {}
            for id, options in self.case.options.items():
                sharing.setdefault(exact_text(options[name]), []).append(id)
            for members in sharing.values():
                self.simplify_option(name, strategy, members)
                if len(members) > 1:
                    for member in members:
                        self.simplify_option(name, strategy, [member])


def shrink(declaration: Declaration, case: PoolHistory, still_fails: Callable[[PoolHistory], bool]) -> None:
    """The last case for which `still_fails` said yes is the smallest."""
    shrinker = _Shrinker(declaration, case, still_fails)
    shrinker.cut_operations()
    shrinker.renumber()
    shrinker.simplify_options()
    shrinker.cut_operations()
    shrinker.renumber()
