"""The gate: subjects, the runner, reports, the command line and the pytest plugin."""

from .errors import CannotRun
from .plugin import law_tests

__all__ = ["CannotRun", "law_tests"]
