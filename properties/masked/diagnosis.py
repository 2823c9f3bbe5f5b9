"""Tells a wrong declaration from a finding, by trying the function on a few more batches."""

import math
from collections.abc import Callable
from itertools import cycle, islice

from hypothesis.errors import UnsatisfiedAssumption

from ...reference.masked.layout import Layout, lay_out
from ..expect import Violation
from .cases import Rows, Values
from .declaration import Declaration
from .protocol import Answer, CannotCheck, MaskedSubject, Raised
from .running import Arrangement, batches_of, precisions
from .shapes import WrongShape, require_declared_kind
from .strategies import filler_for, values_for


def _try_plain(
    subject: MaskedSubject, lengths: list[int], rows: list[Values], padding: int
) -> tuple[Layout, Answer | str]:
    """The batch's layout, and the function's answer or why it gave none."""
    declaration, reason = subject.declaration, ""
    case = Rows(lengths, rows, filler_for(declaration, declaration.unpadded, 0, 3))
    layout = lay_out(lengths, padding)
    (batch,) = batches_of(declaration, case, Arrangement("", [layout]))
    for precision in precisions(declaration, exact=True):
        try:
            return layout, subject.call(batch, precision, lambda shape: [1.0] * math.prod(shape))
        except Raised as error:
            reason = reason or str(error)
        except UnsatisfiedAssumption:
            pass
    return layout, reason


def _resized(declaration: Declaration, row: Values, length: int) -> Values:
    """The row with its tokens cut short, or repeated."""
    return {
        name: list(islice(cycle(row[name]), each.size * length)) if each.per_token else row[name]
        for name, each in declaration.inputs.items()
    }


def _require_declared_inputs(subject: MaskedSubject, case: Rows) -> None:
    """With a dimension missing from its input, a layer runs only where the width happens to be that size.

    Only the width is changed. The function took this case's rows, and may well refuse others.
    """
    declaration, answers = subject.declaration, list[Answer | str]()
    shortest, longest = declaration.min_tokens, max(case.lengths)
    for width in sorted({shortest + 1, shortest + 2, shortest + 4, longest + 1, longest + 3}):
        rows = [_resized(declaration, row, width) for row in case.rows]
        answers.append(_try_plain(subject, [width] * len(rows), rows, padding=0)[1])
        if sum(isinstance(answer, Answer) for answer in answers) > 1:
            return
    errors = [answer for answer in answers if isinstance(answer, str) and answer]
    if len(errors) > 1:
        raise CannotCheck(
            f"raises even on batches that have no padding: {errors[0]}. Check each input's shape= and dtype="
        )


def _require_declared_output(subject: MaskedSubject) -> None:
    declaration = subject.declaration

    def tried(*extra_tokens: int) -> tuple[Layout, Answer | str]:
        lengths = [declaration.min_tokens + extra for extra in extra_tokens]
        rows = [values_for(declaration, length, seed, 3) for seed, length in enumerate(lengths)]
        return _try_plain(subject, lengths, rows, padding=1)

    (one_layout, one), (other_layout, other) = tried(1, 3, 0), tried(4, 2, 5, 1)
    if isinstance(one, Answer) and isinstance(other, Answer):
        for name in one.outputs.keys() & other.outputs.keys():
            shapes = [(one.outputs[name].shape, one_layout), (other.outputs[name].shape, other_layout)]
            require_declared_kind(declaration.output, shapes)


def with_a_sound_declaration(subject: MaskedSubject, case: Rows, check: Callable[[], None]) -> None:
    """Run `check`. If it fails, first see whether a wrong input or `output` is the cause."""
    try:
        check()
    except (Violation, WrongShape):
        _require_declared_inputs(subject, case)
        _require_declared_output(subject)
        raise
