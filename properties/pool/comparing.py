"""Compares what a pool shows over a whole history, and gives one finding for each output that differs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..kit.comparing import (
    EXACTLY,
    Gap,
    Tolerance,
    Unlike,
    beyond_rounding,
    difference,
    leak_of,
    magnitudes,
    share_without_a_number,
)
from ..kit.finding import Finding, Way, nan_refusal
from ..kit.outputs import Array, Outputs, as_array, show, unit_of
from ..trace import trace
from .playing import Part, Play

# NumPy and Triton are not seen when rounding is measured, and a pool has no inputs to move in their place.
_UNSEEN_UNITS = 32
# In a hasty check, a gap of this share of the value is taken to be no rounding.
_GROSS_SHARE = 0.05
# Logits are banned with values from -1e4 down.
_BANNED_SIZE = 1e4


class Place(NamedTuple):
    step: int
    member: int
    """Or the index of a vacant slot."""
    output: str


class Difference(NamedTuple):
    expected: Any
    actual: Any
    found: Gap | Unlike


Differences = dict[Place, Difference]
"""In the order of the history."""


def differences_at(
    step: int, member: int, expected: Outputs, actual: Outputs, tolerance: Tolerance
) -> Differences:
    if expected == actual:
        return {}
    differences = {}
    for name in dict.fromkeys([*expected, *actual]):
        one, other = expected.get(name), actual.get(name)
        found = difference(one, other, tolerance)
        if isinstance(one, Array) and isinstance(other, Array) and one.dtype != other.dtype:
            found = Unlike(Way.SHAPE, show(one), show(other))
        if found:
            differences[Place(step, member, name)] = Difference(one, other, found)
    return differences


def _by_output(differences: Differences) -> dict[str, Differences]:
    grouped: dict[str, Differences] = {}
    for place, each in differences.items():
        grouped.setdefault(place.output, {})[place] = each
    return grouped


def _gaps(differences: Differences) -> dict[Place, Gap]:
    return {place: each.found for place, each in differences.items() if isinstance(each.found, Gap)}


def _still_differing(differences: Differences) -> Differences:
    return {place: each for place, each in differences.items() if each.found}


def _floats_by_output(views: Iterable[Outputs]) -> dict[str, np.ndarray]:
    values: dict[str, list[np.ndarray]] = {}
    for name, value in (item for view in views for item in view.items()):
        if (
            isinstance(value, Array | float | list | tuple)
            and (array := as_array(value))
            and unit_of(array.dtype)
        ):
            values.setdefault(name, []).append(array.values.reshape(-1))
    return {name: np.concatenate(own) for name, own in values.items()}


def _usual_size(values: np.ndarray) -> float:
    sizes = magnitudes(values)
    sizes = sizes[(sizes > 0) & (sizes < _BANNED_SIZE)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _fits_float32(array: Array) -> bool:
    """As after `tolist()` or `item()`, which forget the dtype."""
    with np.errstate(over="ignore"):
        return np.array_equal(array.values.astype(np.float32), array.values, equal_nan=True)


def without_unseen_rounding(
    differences: Differences, tolerance: Tolerance, views: Iterable[Outputs] = ()
) -> Differences:
    """An element near zero has the rounding of its output's usual elements.

    Those are the ones beside it that differ at all, or else all in `views`. A banned logit is in neither.
    """
    gaps = {place: gap for place, gap in _gaps({} if tolerance.exact else differences).items() if gap.unit}
    usual_sizes = {name: _usual_size(own) for name, own in _floats_by_output(views if gaps else ()).items()}
    for place, gap in gaps.items():
        one, other = (as_array(value) for value in differences[place][:2])
        assert one is not None and other is not None
        beside = float(np.median(Gap(one, other, EXACTLY).differing))
        unit = unit_of("float32" if _fits_float32(one) and _fits_float32(other) else "float64")
        usual = max(beside, usual_sizes.get(place.output, 0.0))
        # A count that returns to zero has only the rounding of what it once held.
        gap.allow(max(tolerance.rtol * beside, _UNSEEN_UNITS * max(unit * usual, unit_of("float64"))))
    return _still_differing(differences)


def _is_gross(gap: Gap) -> bool:
    widest, scale = gap.extent()
    return gap.unit <= unit_of("float32") and widest > _GROSS_SHARE * scale


def without_measured_rounding(differences: Differences, play: Callable[[Part], Play]) -> Differences:
    """Each output's first gap is measured first. That takes a short run, and is enough for a real fault."""

    def rerun(round: int, places: Iterable[Place]) -> Iterator[tuple[Place, int, Any]]:
        places = list(places)
        for member in (None, *dict.fromkeys(place.member for place in places)):
            own = [place for place in places if member in (None, place.member)]
            side = 1 if member is None else 0  # A member alone gives the expected value.
            views = play(Part(member, max(place.step for place in own), 2 * round + side)).views
            for place in own:
                yield place, side, views.get((place.step, place.member), {}).get(place.output)

    in_doubt = {}
    firsts = {next(iter(own)): own for own in _by_output(differences).values()}
    gaps = _gaps({place: differences[place] for place in firsts})
    beyond_rounding({p: gap for p, gap in gaps.items() if not (trace.brief.hasty and _is_gross(gap))}, rerun)
    for place, gap in gaps.items():
        if not gap:
            in_doubt |= _gaps(firsts[place])
    beyond_rounding(in_doubt, rerun)
    trace.mark("a gap that rounding explains", not all(gaps.values()))
    return _still_differing(differences)


def _finding(what: str, labels: tuple[str, str], differences: Differences) -> Finding:
    (place, (expected, actual, found)), *_ = differences.items()
    what, gaps = what.format(**place._asdict()), _gaps(differences).values()
    if isinstance(found, Gap) and np.prod(found.shape) > 1:
        dtype = expected.dtype if isinstance(expected, Array) else "float64"
        what += f", element {found.place[0] if len(found.place) == 1 else list(found.place)}"
        expected, actual = (Array(np.array(value), dtype) for value in found.values)
    texts = (show(expected), show(actual)) if isinstance(found, Gap) else (found.expected, found.actual)
    return Finding(
        found.way,
        what,
        *(f"{text} ({label})" for text, label in zip(texts, labels, strict=True)),
        output=place.output,
        step=place.step,
        leak=leak_of(gaps) if trace.brief.weighs_leaks else 0.0,
        marginal=isinstance(found, Gap) and found.marginal,
    )


def findings_of(differences: Differences, what: str, labels: tuple[str, str]) -> list[Finding]:
    """Each output's first difference. `what` is a template for the fields of its `Place`."""
    return [_finding(what, labels, own) for own in _by_output(differences).values()]


def nan_refusals(views: Mapping[Any, Outputs]) -> list[Finding]:
    """For each output that holds a NaN, with the share of its elements that are."""
    advice = "Leave that output out of the view, or draw options for which it is a number"
    shares = {name: share_without_a_number(own) for name, own in _floats_by_output(views.values()).items()}
    return [nan_refusal(name, share, advice) for name, share in shares.items() if share]
