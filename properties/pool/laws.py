"""The three laws of a pool, and the snapshot that `diff` compares."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..kit.comparing import repeats
from ..kit.finding import Broken, Finding, Misdeclared, Raised, Way
from ..kit.outputs import Outputs, exact_text, show
from ..law import law
from ..trace import Peer, trace
from . import comparing
from .cases import Declaration, PoolHistory
from .comparing import Differences
from .playing import HOW_TO_DECLARE, Part, Play, Player, hard_states, play
from .protocol import PoolSubject
from .strategies import histories

_any_history = partial(histories, Declaration())


class _Unrepeatable(Misdeclared):
    """What differs between two new pools says nothing about a neighbour."""

    def __init__(self, what: str, first: object, second: object) -> None:
        super().__init__(
            f"gave {show(first)} as {what} in one new pool, and {show(second)} in another. It must follow "
            "from the history alone: no clock, address or unwritten memory"
        )


def _require_repeatable(subject: PoolSubject, what: str, first: Outputs, second: Outputs) -> None:
    for name in dict.fromkeys([*first, *second]):
        if not repeats(first.get(name), second.get(name), subject.declaration.tolerance.rtol):
            raise _Unrepeatable(f"the {name} {what}", first.get(name), second.get(name))


def _conclude(subject: PoolSubject, case: PoolHistory, findings: list[Finding]) -> None:
    trace.marks |= hard_states(case, subject.declaration.slots)
    steps = sum(operation.kind == "step" for operation in case.operations)
    trace.sizes = {"joins": len(case.options), "steps": steps}
    if findings:
        raise Broken(sorted(findings, key=lambda finding: finding.step))


def _judge_stops(together: Finding | None, alone: dict[int, Play]) -> list[Finding]:
    """An exception is a refusal only if the pool raises at that operation both alone and in company."""
    stops = {member: own.stop for member, own in alone.items() if own.stop}
    member = min(stops, key=lambda member: stops[member].step, default=None)
    if member is None or (together and together.step < stops[member].step):
        return [together] if together else []
    own = stops[member]
    if failed_checks := [each for each in (own, together) if each and each.way is not Way.EXCEPTION]:
        return failed_checks[:1]
    if together and together.step == own.step:
        trace.refusals.append(replace(own, refusal=True, detail=(HOW_TO_DECLARE,)))
        return []
    expected = f"{own.actual} (member {member} alone)"
    return [replace(own, expected=expected, actual="an answer (together)", refusal=False, detail=())]


def _differing_views(subject: PoolSubject, alone: dict[int, Play], together: Play) -> Differences:
    tolerance, differences = subject.declaration.tolerance, Differences()
    for (step, member), view in together.views.items():
        if (own := alone[member].views.get((step, member))) is not None:
            trace.outputs |= own.keys() | view.keys()
            differences |= comparing.differences_at(step, member, own, view, tolerance)
    unsettled = {
        place: each for place, each in differences.items() if place.output not in trace.brief.settled
    }
    return comparing.without_unseen_rounding(unsettled, tolerance, together.views.values())


def _compare_with_each_alone(
    subject: PoolSubject, case: PoolHistory, play: Callable[..., Play]
) -> list[Finding]:
    alone = {member: play(Part(member)) for member in case.options}
    refused = [own.stop.step for own in alone.values() if own.stop]
    together = play(Part(None, min(refused, default=None)), refused)
    differences = _differing_views(subject, alone, together)
    for step, member in {place.output: place[:2] for place in reversed(differences)}.values():
        again = play(Part(member, step)).views.get((step, member), {})
        _require_repeatable(subject, f"of member {member} alone", alone[member].views[step, member], again)
    if differences and subject.can_round_otherwise and not subject.declaration.tolerance.exact:
        differences = comparing.without_measured_rounding(differences, play)
    trace.refusals += comparing.nan_refusals(together.views)
    if not trace.outputs:
        trace.checked_nothing = "every view was None. Have step() return what each member's consumer reads"
    elif len(alone) < 2:
        trace.checked_nothing = "no history with two members or more ran to its end"
    findings = comparing.findings_of(differences, "the {output} of member {member}", ("alone", "together"))
    return findings + _judge_stops(together.stop, alone)


def _play_apart(part: Part, refused: object = ()) -> Play:
    return trace.in_a_fresh_process(tuple(part))


def run_part(subject: PoolSubject, case: PoolHistory, part: tuple[int | None, ...]) -> Play:
    return play(subject, case, Part(*part))


@law(
    "pool.member-alone",
    "A member's views are what they would be if the others had never come.",
    PoolHistory,
    _any_history,
    kernel=True,
)
def member_alone(subject: PoolSubject, case: PoolHistory) -> None:
    """If pools in one process turn out to share a state, the history is played apart."""
    findings = None
    if not case.apart and not trace.brief.fresh_runs:
        with suppress(_Unrepeatable):
            findings = _compare_with_each_alone(subject, case, partial(play, subject, case))
    if findings is None:
        trace.mark("a process for each member")
        findings = _compare_with_each_alone(subject, case, _play_apart)
    _conclude(subject, case, findings)


def _judge_exception(
    subject: PoolSubject, case: PoolHistory, player: Player, raised: Raised
) -> list[Finding]:
    members, number = player.numbered[player.number].members, player.number
    alone = {member: play(subject, case, Part(member, number)) for member in members}
    is_refused = any(own.stop and own.stop.step == number for own in alone.values())
    if is_refused and not raised.failed_check:
        trace.refusals.append(replace(raised.refusal("view", HOW_TO_DECLARE), step=number))
        return []
    return [player.finding(raised)]


@law(
    "pool.vacant-slots-neutral",
    "A slot that nobody owns holds what a new pool's slots hold.",
    PoolHistory,
    _any_history,
    needs=["vacant"],
    kernel=True,
)
def vacant_slots_neutral(subject: PoolSubject, case: PoolHistory) -> None:
    player, tolerance = Player(subject, case), subject.declaration.tolerance
    if not (new := player.pool.vacant()):
        raise Misdeclared(
            "has an empty vacant() when it is new, so nothing says what a neutral slot holds. "
            "Start it with a slot"
        )
    neutral = list({exact_text(slot): slot for slot in new}.values())
    differences, findings = Differences(), []
    trace.checked_nothing = "vacant() gave no slot after any step"
    try:
        for number, operation, _ in player:
            if operation.kind != "step":
                continue
            for index, slot in enumerate(player.pool.vacant()):
                trace.checked_nothing = None
                trace.outputs |= slot.keys()
                if slot not in neutral:
                    found = (
                        comparing.differences_at(number, index, each, slot, tolerance) for each in neutral
                    )
                    differences |= min(found, key=len)
    except Raised as raised:
        findings = _judge_exception(subject, case, player, raised)
    if differences := comparing.without_unseen_rounding(differences, tolerance):
        for first, second in zip(new, subject.new_pool().vacant(), strict=False):
            _require_repeatable(subject, "of vacant()", first, second)
    what = "the {output} that is entry {member} of vacant()"
    _conclude(subject, case, findings + comparing.findings_of(differences, what, ("a new pool", "now")))


@law(
    "pool.capacity-returns",
    "When all have left, `free()` is what it was at first.",
    PoolHistory,
    _any_history,
    needs=["free"],
    kernel=True,
)
def capacity_returns(subject: PoolSubject, case: PoolHistory) -> None:
    player, tolerance = Player(subject, case), subject.declaration.tolerance
    at_first, differences, findings = player.pool.free(), Differences(), []
    trace.outputs |= at_first.keys()
    try:
        for number, _, _ in player:
            if not player.roster.present and not player.roster.paused:
                differences |= comparing.differences_at(number, 0, at_first, player.pool.free(), tolerance)
    except Raised as raised:
        # A pool may refuse to take a member or to advance it. It may not refuse to take its room back.
        gives_room_back = player.numbered[player.number].kind in ("leave", "pause")
        findings = (
            [player.finding(raised)] if gives_room_back else _judge_exception(subject, case, player, raised)
        )
    differences = comparing.without_unseen_rounding(differences, tolerance)
    findings += comparing.findings_of(differences, "{output} when all have left", ("at first", "now"))
    _conclude(subject, case, findings)


def snapshot(subject: PoolSubject, case: PoolHistory, peer: Peer) -> Iterator[tuple[str, str]]:
    """Every view, and what `vacant` and `free` say where the laws read them."""
    player = Player(subject, case)
    try:
        for number, operation, views in player:
            for member, view in views.items():
                yield from (
                    (f"the {name} of member {member} at step {number}", exact_text(view[name]))
                    for name in sorted(view)
                )
            if "vacant" in peer.features and operation.kind == "step":
                yield f"vacant() at step {number}", exact_text(player.pool.vacant())
            if "free" in peer.features:
                yield from (
                    (f"{name} at step {number}", exact_text(room))
                    for name, room in player.pool.free().items()
                )
    except Raised as raised:
        raise Broken([player.finding(raised)]) from None
    _conclude(subject, case, [])
