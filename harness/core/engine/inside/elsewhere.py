"""Brings back the failures of a case's threads and child processes, which Python would only print."""

import multiprocessing.process
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .....properties.expect import Violation


class Elsewhere:
    def __init__(self, is_a_failed_check: Callable[[BaseException], bool]) -> None:
        self._in_threads: list[BaseException] = []
        self._in_children = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - It lasts as long as we do.
        run = multiprocessing.process.BaseProcess.run

        def run_and_tell(process: multiprocessing.process.BaseProcess) -> None:
            """Any other exception is left to the exit code, since a subject may let its workers die."""
            try:
                run(process)
            except BaseException as error:
                if is_a_failed_check(error):
                    last = traceback.extract_tb(error.__traceback__)[-1]
                    self._in_children.write(ascii(f"{last.line} (line {last.lineno})").encode() + b"\n")
                raise

        multiprocessing.process.BaseProcess.run = run_and_tell  # pyright: ignore[reportAttributeAccessIssue]

    def _keep(self, ended: threading.ExceptHookArgs) -> None:
        if ended.exc_value is not None and ended.exc_type is not SystemExit:
            self._in_threads.append(ended.exc_value)

    @contextmanager
    def raising(self) -> Iterator[None]:
        threading.excepthook, self._in_threads = self._keep, []
        self._in_children.seek(0)
        self._in_children.truncate(0)
        try:
            yield
        finally:
            if self._in_threads:
                raise self._in_threads[0]
        self._in_children.seek(0)
        if check := self._in_children.readline().decode().strip():
            raise Violation(f"{check}, in a child process", expected="a pass", actual="a failure")
