"""Why something could not run, and how a backend stops a case."""

import difflib
from collections.abc import Iterable


class CannotRun(Exception):
    """A cause that the user can act on. The command line shows the message alone and exits with 2."""


class Lacking(CannotRun):
    """A module or a name is missing, as it may rightly be in the older of two subjects."""


class Unsupported(Exception):
    """Raise this in a gate when the subject lacks what a target needs. The report gives the reason."""


class Unavailable(Exception):
    """This machine cannot serve a backend. The report says so, and the others run."""


class KernelFault(BaseException):
    """A kernel touched memory that is not its own. It is no `Exception`, so that nothing swallows it."""

    def __init__(self, what: str, *, expected: str, actual: str) -> None:
        super().__init__(what)
        self.what = what
        self.expected = expected
        self.actual = actual


def did_you_mean(name: str, names: Iterable[str], otherwise: str) -> str:
    near = difflib.get_close_matches(name, list(names), 1)
    return f"Did you mean {near[0]}?" if near else otherwise
