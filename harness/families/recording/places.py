"""Says where in the user's code an operator runs, and which lines each call of a function ran."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import torch

from ....properties.kit.finding import Line
from ....properties.kit.recording import Recording, Site
from ...core.loading.importing import current_finder
from ...core.subjects import HARNESS_FOLDERS, installed_package

_MACHINERY = ("torch", "numpy", "triton", "hypothesis")


class Places:
    def __init__(self) -> None:
        self._finder = current_finder()
        self._is_users = cache(self._is_users_file)
        self._names_within = cache(lambda root: {module: name for name, module in root.named_modules()})

    def _is_users_file(self, file: str) -> bool:
        """A library such as transformers counts, since a gate may check one that is installed."""
        if self._finder and (self._finder.owns(file) or file in self._finder.gate_files):
            return True
        if package := installed_package(file):
            return package not in _MACHINERY and not file.startswith(HARNESS_FOLDERS)
        return not file.startswith((*HARNESS_FOLDERS, sysconfig.get_path("stdlib"), "<"))

    def site(self, operator: str, *, is_backward: bool = False) -> Site | None:
        """Of the caller. In a backward pass, only the frames inside that count."""
        frame: FrameType | None = sys._getframe(1)
        stack, modules, instruction = list[Line](), [], 0
        while frame and not (is_backward and frame.f_code.co_name == "_engine_run_backward"):
            code = frame.f_code
            if self._is_users(code.co_filename):
                instruction = instruction if stack else frame.f_lasti
                stack.append(Line(code.co_filename, frame.f_lineno, code.co_name))
            elif code.co_name == "_call_impl" and isinstance(frame.f_locals.get("self"), torch.nn.Module):
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        if not stack:
            return None
        names = self._names_within(modules[-1]) if modules else {}
        module = next((names[each] for each in modules if each in names), "")
        return Site(tuple(reversed(stack)), instruction, module, operator, is_backward)

    @contextmanager
    def noting_lines(self, recording: Recording) -> Iterator[None]:
        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            if not self._is_users(frame.f_code.co_filename):
                return None
            lines: set[int] = set()
            recording.calls.setdefault((frame.f_code.co_filename, frame.f_code.co_name), []).append(lines)

            def on_line(frame: FrameType, event: str, argument: object) -> Any:
                lines.add(frame.f_lineno)
                return on_line

            return on_line

        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)
