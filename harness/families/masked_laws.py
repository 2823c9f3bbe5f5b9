"""Which of the masked laws a declaration gets."""

from collections.abc import Callable, Collection

from ...properties.masked.declaration import Declaration
from ...properties.masked.kinds import SCALARS
from ...properties.masked.laws import AIMS, ALWAYS
from ..core.errors import CannotRun, did_you_mean

_ABOUT_PADDING = ("values-inert", "padding-inert", "wild-values-inert", "left-padding-inert", "gaps-inert")


def _by_default(declaration: Declaration) -> list[str]:
    if not declaration.packed:
        laws = [*ALWAYS, *(["no-gradient"] if declaration.grad else [])]
    elif declaration.outputs.all <= set(SCALARS):
        laws = ["row-order-free"]
    else:
        laws = ["row-order-free", "row-alone", "neighbours-inert"]
    brought = {
        "context-unscored": declaration.scored,
        "micro-batch-size-free": declaration.cuts_micro_batches,
        "ranks-agree": declaration.ranks,
    }
    return [*laws, *(law for law, is_on in brought.items() if is_on)]


def _objection(law: str, declaration: Declaration) -> str | None:
    """Why the declaration cannot have this law, and the remedy. It goes on from the law's name."""
    kinds = declaration.outputs.all
    match law:
        case _ if law in _ABOUT_PADDING and declaration.packed:
            return 'is about padding, and layout="packed" has none. Take it out of also='
        case "left-padding-inert" if declaration.layout == "left":
            return (
                'compares with rows that are padded on the right, which layout="left" never has. Take it out'
            )
        case "row-alone" | "neighbours-inert" if kinds <= set(SCALARS):
            return (
                'needs an output for each row, and output="scalar" has none. '
                'Declare output="row" or "token", or use split-adds-up'
            )
        case "future-inert" if not declaration.output_axes:
            return 'needs an output for each token. Declare output="token", or the name of an axis'
        case "split-adds-up" | "ranks-agree" | "idle-part-inert" if kinds == {"metric"}:
            return (
                'leaves metrics out, and there is no other output. Declare output="scalar", or skip this law'
            )
        case "no-gradient" if not declaration.grad:
            return "needs to know whose gradient. Name an input with grad="
        case "context-unscored" if not declaration.scored:
            return "needs an input with scored=True"
        case "ranks-agree" if not declaration.ranks:
            return 'needs ranks="same", "mean" or "sum"'
        case "micro-batch-size-free" if not declaration.cuts_micro_batches:
            return (
                "needs the function to cut its batch. Give it a parameter micro_batch_size, with no default"
            )
    return None


def chosen_laws(
    known: Collection[str],
    by_default: Collection[str],
    also: Collection[str],
    skip: Collection[str],
    objection_to: Callable[[str], str | None],
) -> frozenset[str]:
    for name in (*also, *skip):
        if name not in known:
            advice = did_you_mean(name, known, f"There are {', '.join(known)}.")
            raise CannotRun(f"also= and skip= know no law {name!r}. {advice}")
        if name in also and name in skip:
            raise CannotRun(f"{name} is in both also= and skip=. Take it out of one")
    laws = [law for law in (*by_default, *also) if law not in skip]
    for law in laws:
        if objection := objection_to(law):
            raise CannotRun(f"{law} {objection}")
    if not laws:
        raise CannotRun("skip= leaves no law to check. Keep at least one")
    return frozenset(laws)


def laws_of(declaration: Declaration, also: Collection[str], skip: Collection[str]) -> frozenset[str]:
    return chosen_laws(AIMS, _by_default(declaration), also, skip, lambda law: _objection(law, declaration))
