"""Keeps a process for each subject that has its gates loaded. Jobs run in copies of it."""

import os
import sys
import threading
from collections import defaultdict
from functools import cache

from ..errors import CannotRun, Lacking, Unsupported
from ..loading.packages import advice_on_packages
from ..subjects import Subject
from .process import Lost, Process
from .records import Contents

Preloads = tuple[str | int, ...]

# A preloaded function may have to download gigabytes.
_PRELOAD_SECONDS = 3600.0
_starting = threading.RLock()
_hosts: dict[tuple[Subject, bool], "Host"] = {}
_wanting_torch: set[tuple[str, ...]] = set()
_with_torch: list[Process] = []
_loading_torch = threading.Lock()


@cache
def _first_server() -> Process:
    return Process()


def start_early() -> Process:
    """The first server loads in the background, while the caller fetches or checks out a subject."""
    with _starting:
        return _first_server()


def _server_with_torch() -> Process:
    with _loading_torch:
        if not _with_torch:
            process = Process(start_early())
            process.server().load_torch()
            _with_torch.append(process)
    return _with_torch[0]


class Host:
    """One subject, imported for Triton's interpreter or not. A failure to load is kept, and raised again."""

    def __init__(self, subject: Subject, interpreted: bool) -> None:
        self._subject = subject
        self._arguments = (subject, interpreted, os.getcwd(), list(sys.path))
        self._lock = threading.Lock()
        self._loaded: tuple[Process, Contents, bool] | CannotRun | None = None
        self.unavailable: dict[str, str] = {}
        """Backends that this machine cannot serve, and why."""
        self._preloading = defaultdict[Preloads, threading.Lock](threading.Lock)
        self._preloaded: dict[Preloads, Process] = {}

    def _load(self, *, runs_cases: bool = False) -> tuple[Process, Contents, bool]:
        gates = self._subject.gates or (self._subject.location,)
        server = _server_with_torch() if gates in _wanting_torch else start_early()
        process = Process(server, runs_cases=runs_cases)
        try:
            answer = process.server().load(*self._arguments)
        except (CannotRun, Unsupported) as error:
            process.close()
            kind = Lacking if isinstance(error, Lacking | Unsupported) else CannotRun
            place = f" (at {':'.join(error.stack[0][:2])})" if isinstance(error, Lost) and error.stack else ""
            advice = f". {advice_on_packages(self._subject)}" if isinstance(error, Lacking) else ""
            raise kind(f"cannot load {self._subject.name}: {error}{place}{advice}") from None
        if answer is None:
            process.close()
            _wanting_torch.add(gates)
            return self._load(runs_cases=runs_cases)
        return process, *answer

    def _ready(self) -> tuple[Process, Contents, bool]:
        with self._lock:
            try:
                self._loaded = self._loaded or self._load()
            except CannotRun as error:
                self._loaded = error
        if isinstance(self._loaded, CannotRun):
            raise self._loaded
        return self._loaded

    @property
    def contents(self) -> Contents:
        return self._ready()[1]

    def process_to_draw(self) -> Process:
        return Process(self._ready()[0])

    def process_to_run(self, preloads: Preloads) -> Process:
        process, _, forkable = self._ready()
        if not forkable:
            return self._load(runs_cases=True)[0]
        return Process(self._with(preloads, process) if preloads else process, runs_cases=True)

    def _preload(self, preloads: Preloads, plain: Process) -> Process:
        """A download starts threads, which no fork has. The second attempt finds it done."""
        for _ in range(2):
            process = Process(plain)
            if process.server(_PRELOAD_SECONDS).preload(preloads):
                return process
            process.close()
        return plain

    def _with(self, preloads: Preloads, plain: Process) -> Process:
        with self._lock:
            preloading = self._preloading[preloads]
        with preloading:
            if preloads not in self._preloaded:
                self._preloaded[preloads] = self._preload(preloads, plain)
            return self._preloaded[preloads]

    def release(self, preloads: Preloads) -> None:
        """End the process that holds these preloads, once no job needs them."""
        process = self._preloaded.pop(preloads, None)
        if process and process is not self._ready()[0]:
            process.close()

    def close(self) -> None:
        for process in self._preloaded.values():
            process.close()
        if isinstance(self._loaded, tuple):
            self._loaded[0].close()


def host_of(subject: Subject, backend: str = "") -> Host:
    key = (subject, backend == "interpreter")
    with _starting:
        return _hosts.setdefault(key, Host(*key))


def close_hosts(subject: Subject) -> None:
    for interpreted in (False, True):
        if host := _hosts.pop((subject, interpreted), None):
            host.close()
