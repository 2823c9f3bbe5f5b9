"""Exact comparisons, and the failure that they raise."""

import struct
from array import array
from collections.abc import Sequence


class Violation(Exception):
    """A law is broken. The lines of `detail` are shown as they are, above the two values."""

    def __init__(self, what: str, *, expected: str, actual: str, detail: Sequence[str] = ()) -> None:
        super().__init__(f"{what}: expected {expected}, got {actual}")
        self.what = what
        self.expected = expected
        self.actual = actual
        self.detail = tuple(detail)


def expect(holds: bool, what: str, *, expected: str, actual: object) -> None:
    if not holds:
        raise Violation(what, expected=expected, actual=repr(actual))


def expect_equal(what: str, *, expected: object, actual: object) -> None:
    expect(expected == actual, what, expected=repr(expected), actual=actual)


def show_float32(value: float) -> str:
    return f"{value:.9g} (0x{struct.pack('>f', value).hex()})"


def expect_same_row(
    what: str, *, expected: Sequence[float], actual: Sequence[float], code: str = "f"
) -> None:
    """Compare by bits, as float32 (code "f") or int64 ("q"): -0.0 is not 0.0, and a NaN equals itself."""
    want, got = array(code, expected), array(code, actual)
    if want.tobytes() == got.tobytes():
        return
    expect_equal(f"length of {what}", expected=len(want), actual=len(got))
    column = next(i for i in range(len(want)) if want[i : i + 1].tobytes() != got[i : i + 1].tobytes())
    show = show_float32 if code == "f" else str
    raise Violation(f"{what}, token {column}", expected=show(want[column]), actual=show(got[column]))


def expect_close(what: str, *, expected: float, actual: float, tolerance: float) -> None:
    holds = abs(expected - actual) <= tolerance
    expect(holds, what, expected=f"{expected!r} to within {tolerance:.2g}", actual=actual)
