"""Histories that are aimed at hard states: a full pool, an old member, a slot reused just after a move.

A history is a run of scenes, each of which heads for one such state from wherever the last one ended. Only
the options are drawn from Hypothesis one by one. The scenes follow from one drawn seed, which is several
times cheaper, and `shrinking.py` cuts the operations down without Hypothesis.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from hypothesis import strategies as st

from ...reference.pool.projection import Operation
from ..kit.outputs import exact_text
from ..law import Scope
from .cases import MAX_STEPS, Declaration, PoolHistory, Roster

_SHARE_OF_COPIED_OPTIONS = 0.25
# A long history has more joins and more steps than this.
_LONG = ((16, 32), (32, 64), (64, 128), (64, 128))
_MOST_MEMBERS_APART = 6


class _Script:
    """A history as it is written. An operation that the pool would not take is passed over."""

    def __init__(
        self, declaration: Declaration, random: Random, draw: Callable[[str], Any], frugal: bool
    ) -> None:
        self.options: dict[int, dict[str, Any]] = {}
        self.operations: list[Operation] = []
        self._declaration, self._random, self._draw, self._frugal = declaration, random, draw, frugal
        self._most = declaration.slots
        # Some histories never fill the pool, so that a fault of a full one does not hide all the others.
        if declaration.slots > 2 and not frugal and self._chance(0.3):
            self._most = random.randint(2, declaration.slots - 1)
        self._roster = Roster()
        self._present, self._paused = self._roster.present, self._roster.paused

    def _add(self, kind: Any, *members: int) -> None:
        self.operations.append(Operation(kind, members))
        self._roster.apply(self.operations[-1])

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _has_room(self) -> bool:
        return len(self._present) < self._most

    def _new_options(self) -> dict[str, Any]:
        """Some are an earlier member's, since a prefix or an adapter to share is rarely drawn twice."""
        twin = self._random.choice(list(self.options.values())) if self.options else None
        share = 1.0 if self._chance(0.1) else _SHARE_OF_COPIED_OPTIONS
        return {
            name: twin[name] if twin is not None and self._chance(share) else self._draw(name)
            for name in self._declaration.options
        }

    def join(self, options: dict[str, Any] | None = None) -> None:
        if self._has_room():
            member = len(self.options)
            self.options[member] = options or self._new_options()
            self._add("join", member)

    def leave(self) -> None:
        if self._present:
            self._add("leave", self._random.choice(self._present))

    def pause(self) -> None:
        if self._declaration.pauses and self._present:
            self._add("pause", self._random.choice(self._present))

    def resume(self) -> None:
        if self._paused and self._has_room():
            self._add("join", self._random.choice(self._paused))

    def step(self, without: int | None = None) -> None:
        for member in [member for member in self._present if self._roster.steps[member] == MAX_STEPS]:
            self._add("leave", member)
        members = [member for member in self._present if member != without]
        if self._chance(0.3):
            self._random.shuffle(members)
        if members:
            self._add("step", *members)

    def step_some(self) -> None:
        able = [member for member in self._present if self._roster.steps[member] < MAX_STEPS]
        if self._declaration.idle and able:
            self._add("step", *self._random.sample(able, self._random.randint(1, len(able))))
        else:
            self.step()

    def _maybe_step(self) -> None:
        if self._chance(0.6):
            self.step()

    def _some(self, action: Callable[[], None], most: int) -> None:
        for _ in range(self._random.randint(1, max(1, most))):
            action()

    # The scenes.

    def gather(self) -> None:
        self._some(self.join, self._most - len(self._present))
        self.step()

    def fill(self) -> None:
        one_by_one = self._chance(0.3) and not self._frugal
        while self._has_room():
            self.join()
            if one_by_one:
                self.step()
                one_by_one = len(self.operations) < MAX_STEPS
        self.step()

    def replace(self) -> None:
        """A step after the leave lets the pool move a survivor. Without one, the newcomer gets the hole."""
        self._some(self.leave, min(2, len(self._present) - 1))
        self._maybe_step()
        self._some(self.join, 2)
        self.step()

    def move_and_reuse(self) -> None:
        """An early member goes, a step moves the last one into its slot, and a newcomer gets the one left."""
        if len(self._present) < 2:
            self.fill()
        for _ in range(self._random.randint(1, 1 if self._frugal else 3)):
            if len(self._present) > 1:
                self._add("leave", self._random.choice(self._present[:-1]))
            self.step()
            self.join()
            self.step()

    def turn_over(self) -> None:
        """Newcomers take every slot but one, and live long enough to show what they found there."""
        while len(self._present) > min(1, self._most - 1):
            self.leave()
        self._maybe_step()
        self.fill()
        self._maybe_step()

    def thin_out(self) -> None:
        self._some(self.leave, len(self._present) - 1)
        self.step()

    def start_over(self) -> None:
        while self._present:
            self.leave()
        self.gather()

    def age(self) -> None:
        """Members grow old, and then some are moved."""
        longest = 4 if self._frugal else self._random.choice([4, 6, 12, 12, 12, 20, 20, MAX_STEPS])
        for _ in range(self._random.randint(longest * 2 // 3, longest)):
            self.step()
        if not self._frugal:
            self._random.choice([self.thin_out, self.replace, self.preempt])()

    def sit_out(self) -> None:
        """One is idle for a while, perhaps as another is replaced, and then goes on."""
        if len(self._present) < 2:
            self.join()
        if self._declaration.idle and len(self._present) > 1:
            idler = self._random.choice(self._present)
            self._some(lambda: self.step(without=idler), 2 if self._frugal else self._random.choice([2, 8]))
            if self._chance(0.4):
                self.leave()
                self.join()
                self.step(without=idler)
        self.step()

    def preempt(self) -> None:
        """One is paused, and another may use its room before it returns."""
        self._some(self.pause, min(2, len(self._present) - 1))
        self._maybe_step()
        if self._chance(0.5):
            self.join()
            self._maybe_step()
        if self._paused and not self._has_room():
            self.leave()
        self._some(self.resume, len(self._paused))
        self.step()

    def churn(self) -> None:
        """Many pass through, so that caches evict and free lists come round."""
        for _ in range(self._random.randint(2, 3 if self._frugal else 8)):
            self.leave()
            self.join()
            self.step()

    def wander(self) -> None:
        """No aim at all, for the states that nobody thought of."""
        actions = [self.join, self.join, self.leave, self.pause, self.resume, self.step_some, self.step_some]
        for _ in range(self._random.randint(3, 10)):
            self._random.choice(actions)()

    def write(self) -> None:
        scenes = [self.gather, self.fill, self.thin_out, self.turn_over, self.start_over, self.churn]
        scenes += [self.replace, self.age, self.wander] * 2 + [self.move_and_reuse] * 3
        if self._declaration.idle:
            scenes += [self.sit_out] * 2
        if self._declaration.pauses:
            scenes += [self.preempt] * 2
        if self._frugal:  # Few cases run in the interpreter, so none may be wasted on a quiet history.
            chosen = [self.fill, *self._random.choices(scenes, k=1), self.turn_over]
        else:
            opening = self._random.choice([self.gather, self.fill, self.fill, self.wander])
            chosen = [opening, *self._random.choices(scenes, k=self._random.randint(1, 4))]
        for scene in chosen:
            scene()
        if self._present and self.operations[-1].kind != "step":
            self.step()

    def write_long(self, joins: int, steps: int) -> None:
        self.fill()
        while len(self.options) <= joins:
            self._random.choice(
                [self.churn, self.replace, self.move_and_reuse, self.turn_over, self.wander]
            )()
        while sum(operation.kind == "step" for operation in self.operations) <= steps:
            self.gather()
            self._random.choice([self.age, self.sit_out, self.churn])()
        self.turn_over()

    def write_in_turn(self, members: Sequence[dict[str, Any]]) -> None:
        """Each takes its first two steps after the one before it has."""
        for options in members:
            if not self._has_room():
                self._add("leave", self._present[0])
            self.join(options)
            self.step()
            self.step()

    def history(self, *, apart: bool = False) -> PoolHistory:
        return PoolHistory(self.options, tuple(self.operations), apart)


def histories(declaration: Declaration, scope: Scope) -> st.SearchStrategy[PoolHistory]:
    @st.composite
    def history(draw: st.DrawFn) -> PoolHistory:
        random = Random(draw(st.integers(0, 2**48)))
        script = _Script(declaration, random, lambda name: draw(declaration.options[name]), scope.frugal)
        while not script.operations:
            script.write()
        return script.history()

    return history()


def _near_twins(drawn: Sequence[dict[str, Any]], random: Random) -> list[dict[str, Any]]:
    """A member, and others that differ from it in one option each, which a cache's key may lack."""
    first = random.choice(drawn)
    members = [first]
    for name, value in first.items():
        others = {exact_text(options[name]): options[name] for options in drawn}
        del others[exact_text(value)]
        count = min(len(others), 2 if len(first) < 3 else 1)
        members += [first | {name: other} for other in random.sample(list(others.values()), count)]
    return [*members, first] if len(members) < 2 else members


def large_histories(
    declaration: Declaration, random: Random, small: Sequence[PoolHistory], *, apart: bool
) -> dict[str, PoolHistory]:
    """By name, the cheapest first. Their members' options are taken from the `small` ones."""
    drawn = [options for history in small for options in history.options.values()]

    def script() -> _Script:
        return _Script(declaration, random, lambda name: random.choice(drawn)[name], frugal=False)

    found = {}
    for index, (joins, steps) in enumerate(_LONG):
        if apart and index < 3:
            twins = script()
            twins.write_in_turn(_near_twins(drawn, random))
            found[f"{index}: near twins"] = twins.history(apart=True)
        long = script()
        long.write_long(joins, steps)
        found[f"{index}: over {joins} joins"] = long.history()
    few = [history for history in small if 1 < len(history.options) <= _MOST_MEMBERS_APART]
    if apart and few:
        found["apart"] = replace(random.choice(few), apart=True)
    return found
