"""Reasons why the running case can give no verdict.

They are kept apart from the exception that stops the case, which the subject may catch.
"""

from ..errors import CannotRun

_pending: list[str] = []


def record(reason: str) -> None:
    _pending.append(reason)


def take() -> CannotRun | None:
    """The first that was recorded since the last call."""
    if not _pending:
        return None
    first = CannotRun(_pending[0])
    _pending.clear()
    return first


def withdraw(reason: str) -> None:
    _pending[:] = [other for other in _pending if other != reason]
