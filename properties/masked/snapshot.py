"""The results on which two copies of a function must agree, bit for bit, to be called identical."""

import math
from collections.abc import Iterator

from ...reference.masked.layout import cut
from ..trace import trace
from .cases import Rows
from .judging import run_plain
from .protocol import MaskedSubject, Raised
from .running import Arrangement


def describe(case: Rows, laws: frozenset[str]) -> list[str]:
    """The batch itself, since a difference between two subjects comes with no table."""
    lines = []
    for line in case.loose_layout(laws):
        values = {} if line.row is None else case.rows[line.row]
        name = "an idle row" if line.row is None else f"row {line.row}"
        texts = [f"{key} = {value}" for key, value in {"mask": list(map(int, line.mask)), **values}.items()]
        lines.append(f"{name}: {', '.join(texts)}")
    lines += [f"{name} holds {numbers} under the mask" for name, numbers in case.wild.items()]
    return lines + [f"a new micro-batch starts at row {row}" for row in case.cuts]


def snapshot(subject: MaskedSubject, case: Rows) -> Iterator[tuple[str, str]]:
    parts = cut(case.loose_layout(subject.declaration.laws), case.cuts)
    try:
        done, _ = run_plain(subject, case, Arrangement("", parts, case.wild), exact=True)
    except Raised as error:
        trace.hollow = f"the batch raised {error}"
        yield "how the call ends", error.kind
        return
    if all(map(math.isnan, done.results)):
        trace.hollow = "the results were all NaN"
    yield "how the call ends", "it returns"
    for name, quantity in done.quantities.items():
        yield f"shape of the {name}", str(sorted(map(list, quantity.shapes)))
        for row, numbers in sorted(quantity.by_row.items()):
            yield name if quantity.kind == "scalar" else f"{name}, row {row}", ", ".join(map(repr, numbers))
