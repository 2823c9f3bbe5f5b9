"""Specimen N of each kind: generated code, and the verdict that plain Torch says it must get.

A specimen follows from its kind and number alone. Leaks and changes are dealt in turn, so that a short run
has many kinds of them, and the other parts are drawn until the witnesses confirm the leak.
"""

from dataclasses import dataclass, replace
from random import Random

from . import arrangement_witnesses, function_witnesses, pool_witnesses, stream_witnesses
from .arrangements import Arranged
from .designs import ROUNDING, Design
from .functions import Function
from .pools import Pool
from .streams import Stream

FAMILIES = {"function": Function, "pool": Pool, "arrangement": Arranged, "stream": Stream}
MEASURES = {
    Function: function_witnesses.measure,
    Pool: pool_witnesses.measure,
    Arranged: arrangement_witnesses.measure,
    Stream: stream_witnesses.measure,
}
# For each kind of pair, the families that take turns at a whole round of changes.
PAIRS = {"pair": (Function, Function, Pool), "arrangement_pair": (Arranged,), "stream_pair": (Stream,)}
KINDS = (*FAMILIES, *PAIRS)

# Each change from an old version to a new one, and what `control` must say of it.
CHANGES = {
    "fixed": "fixed",
    "unchanged": "still broken",
    "rescaled": "still broken",
    "offset added": "still broken",
    "leak grown": "regressed",
    "second leak": "regressed",
    "fix that raises": "regressed",
    "fix that gives NaN": "regressed",
    "fix that refuses": "regressed",
    "correct to leaky": "regressed",
    "correct to refusing": "regressed",
    "correct and rescaled": "held",
}


@dataclass(frozen=True)
class Specimen:
    kind: str
    number: int
    verdict: str
    new: Design
    old: Design | None = None
    change: str | None = None

    @property
    def name(self):
        return f"{self.kind}_{self.number}"

    @property
    def broken_outputs(self):
        """The outputs that a finding must name. In a pair that regressed, that finding must be new."""
        if self.new.refuses:
            return {self.new.ROOT}
        return {self.new.broken_output(leak) for leak in self.new.leaks[-1:]}

    def __str__(self):
        if self.old is None:
            return str(self.new)
        return f"{self.change}; old leaks: {'; '.join(map(str, self.old.leaks)) or 'none'}; new: {self.new}"


class Unconfirmed(Exception):
    """These parts do not show what was wanted of them, so others must be drawn."""


def touched_outputs(design):
    touched = {name for leak in design.leaks for name in design.touched_outputs(leak)}
    return touched | {design.ROOT} if design.refuses else touched


def specimen(kind, number):
    random = Random(f"{kind} {number}")
    for _ in range(5000):
        try:
            return _pair(random, kind, number) if kind in PAIRS else _single(random, kind, number)
        except Unconfirmed:
            continue
    raise RuntimeError(f"no parts were found for {kind} {number}")


def confirm(design):
    """Each leak must show by the margin. A gap in any other output is a mistake in the parts."""
    evidence = MEASURES[type(design)](design)
    for name, gap in evidence.largest.items():
        if gap > ROUNDING and name not in touched_outputs(design):
            raise RuntimeError(f"{name} should be clean, and has a gap of {gap:.3g} margins in {design}")
    _require(all(evidence.repeated.get(design.broken_output(leak), 0) > 1 for leak in design.leaks))
    return evidence


def _require(condition):
    if not condition:
        raise Unconfirmed


def _with_leak(random, design, kind, **fixed):
    leak = design.draw_leak(random, kind)
    _require(leak is not None and all(leak.output != other.output for other in design.leaks))
    return replace(design, leaks=(*design.leaks, replace(leak, **fixed)))


def _single(random, kind, number):
    """Even numbers are correct, and odd ones have one leak."""
    family = FAMILIES[kind]
    correct = family.draw(random)
    if number % 2 == 0:
        confirm(correct)
        return Specimen(kind, number, "held", correct)
    round, index = divmod(number // 2, len(family.LEAKS))
    leak_kind = family.LEAKS[index]
    # The size is dealt too. If it were redrawn, the large ones, which are harder to confirm, would be rare.
    sizes = family.leak_sizes(leak_kind)
    leaky = _with_leak(random, correct, leak_kind, size=sizes[(round + index) % len(sizes)])
    confirm(leaky)
    confirm(correct)
    return Specimen(kind, number, "broken", leaky)


def _pair(random, kind, number):
    round, index = divmod(number, len(CHANGES))
    change = list(CHANGES)[index]
    correct = PAIRS[kind][round % len(PAIRS[kind])].draw(random)
    old, new = _versions(random, correct, change)
    before, after = confirm(old), confirm(new)
    _require((after.refused > before.refused) == new.refuses)
    if change == "leak grown":
        name = new.broken_output(new.leaks[0])
        _require(after.repeated[name] > 50 * before.largest[name] > 0)
        # If the leaking term is most of the result, a stronger one only rescales that.
        small, large = (MEASURES[type(each)](replace(each, floor=1e-9)).repeated[name] for each in (old, new))
        _require(large > 20 * small)
    return Specimen(kind, number, CHANGES[change], new, old, change)


def _versions(random, correct, change):
    def leaky(kinds=correct.LEAKS, design=correct, **fixed):
        return _with_leak(random, design, random.choice(kinds), **fixed)

    gradual = correct.GRADUAL_LEAKS
    if change in ("rescaled", "offset added", "correct and rescaled"):
        _require(correct.can_be_rescaled())
    match change:
        case "fixed":
            return leaky(), correct
        case "unchanged":
            old = leaky()
            return old, old
        case "rescaled":
            old = leaky(gradual)
            return old, replace(old, gain=random.choice([1e-3, 37, 1e3]))
        case "offset added":
            old = leaky(gradual)
            return old, replace(old, shift=100)
        case "leak grown":
            old = leaky(gradual, strength=0.002)
            return old, replace(old, leaks=(replace(old.leaks[0], strength=0.5),))
        case "second leak":
            old = leaky(gradual)
            return old, leaky(gradual, design=old)
        case "fix that raises":
            return leaky(gradual), leaky(correct.RAISING_LEAKS)
        case "fix that gives NaN":
            return leaky(gradual), leaky([correct.NAN_LEAK])
        case "fix that refuses":
            return leaky(gradual), replace(correct, refuses=True)
        case "correct to leaky":
            return correct, leaky()
        case "correct to refusing":
            return correct, replace(correct, refuses=True)
        case "correct and rescaled":
            return correct, replace(correct, gain=1e3)
