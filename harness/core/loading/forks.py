"""What a fork needs: that no thread is running, and that a subject's own child never returns to us."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_exit = os._exit


def thread_ids() -> set[int]:
    """This process's threads, except jemalloc's. pyarrow starts that one, and it is safe across a fork."""
    return {each.id for each in psutil.Process().threads() if _thread_name(each.id) != "jemalloc_bg_thd"}


def _thread_name(id: int) -> str:
    for thread in threading.enumerate():
        if thread.native_id == id:
            return thread.name
    try:
        return Path(f"/proc/self/task/{id}/comm").read_text(errors="replace").strip()
    except OSError:
        return "a native thread"


def reloading_notice(started: set[int]) -> str:
    names = ", ".join(sorted(set(map(_thread_name, started))))
    return (
        "The gate is loaded anew for each job, which is slow: loading it starts threads that a fork would "
        f"lose ({names}). Move the import or call that starts them into the targets that need it, or name "
        "its package in stand_ins()."
    )


def _exit_code(error: BaseException | None) -> int:
    """As Python ends a program."""
    if error is None:
        return 0
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or 0
    traceback.print_exception(error)
    return 1


@contextmanager
def ending_forked_children() -> Iterator[None]:
    """A child that is forked in this block ends with it. It would otherwise answer in its parent's place."""
    parent, ending = os.getpid(), None
    try:
        yield
    except BaseException as error:
        ending = error
        raise
    finally:
        if os.getpid() != parent:
            code = _exit_code(ending)
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            _exit(code)
        ending = None  # Its traceback holds this frame.
