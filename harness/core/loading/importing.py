"""Makes the subject's folders the ones that its modules come from."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import ClassVar

from ....properties.trace import trace
from ..errors import CannotRun
from ..subjects import Subject
from . import asserts, packages
from .isolation import Sharing, isolate


class SourceLoader(SourceFileLoader):
    """Compiles from source each time: no stale bytecode is read, and none is left in a user's checkout."""

    edited: ClassVar[dict[str, bytes]] = {}
    """Files that are read with a planted mistake."""

    def get_data(self, path: str) -> bytes:
        return self.edited.get(path) or super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class GateLoader(SourceLoader):
    def get_code(self, fullname: str) -> CodeType:
        return asserts.compile_gate(self.get_data(self.path), self.path)


def defines(roots: Sequence[str], module: str) -> bool:
    stems = [os.path.join(root, *module.split(".")) for root in roots]
    return any(os.path.isfile(f"{stem}.py") or os.path.isfile(f"{stem}/__init__.py") for stem in stems)


def _comes_from(roots: Sequence[str], module: str, path: str) -> bool:
    """By name too, since a root may also hold a virtual environment, or a folder of gates."""
    stems = (os.path.join(root, module.partition(".")[0]) for root in roots)
    return any(path.startswith((stem + os.sep, f"{stem}.")) for stem in stems)


class SubjectFinder:
    """Watches every import. `sys.path` is not enough, since an editable install can fill a subject's gaps."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.gate_files = set(subject.gates)
        """The gates, and the modules beside them that they import."""
        self.loader_for: Callable[[str, str], SourceLoader] = SourceLoader
        self.replacement_for: Callable[[str], ModuleSpec | None] = lambda name: None
        self.gate_folders = list(dict.fromkeys(os.path.dirname(gate) for gate in subject.gates))
        self.sharing = Sharing()
        self._packages_seen: set[str] = set()
        self._not_the_subjects: set[str] = set()
        """Modules that were looked at once. Torch brings thousands, and each job asks again."""

    def owns(self, path: str) -> bool:
        return path not in self.gate_files and self.subject.owns(path)

    def has_package(self, module: str) -> bool:
        package = module.partition(".")[0]
        if defines(self.subject.roots, package):
            return True
        return any(map(self.owns, getattr(sys.modules.get(package), "__dict__", {}).get("__path__", ())))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        self._count_as_progress(name)
        if replacement := self.replacement_for(name):
            return replacement
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, None) for finder in others)), None)
        if spec is None or not spec.has_location or not spec.origin or name.partition(".")[0] == "bystander":
            return spec
        origin, is_source = spec.origin, spec.origin.endswith(".py")
        if _comes_from(self.subject.roots, name, origin):
            if is_source:
                spec.loader = self.loader_for(name, origin)
        elif _comes_from(self.subject.foreign_roots, name, origin) or ("." in name and self._is_ours(name)):
            raise ModuleNotFoundError(f"{self.subject.name} has no module {name!r}", name=name)
        elif is_source and _comes_from(self.gate_folders, name, origin):
            self.gate_files.add(origin)
            spec.loader = GateLoader(name, origin)
        return spec

    def _is_ours(self, module: str) -> bool:
        package = module.partition(".")[0]
        return package not in sys.stdlib_module_names and defines(self.subject.roots, package)

    def _count_as_progress(self, name: str) -> None:
        """A slow import inside a step is no hang."""
        package = ".".join(name.split(".")[:2])
        if package not in self._packages_seen and threading.current_thread() is threading.main_thread():
            self._packages_seen.add(package)
            trace.at_step(trace.step)

    def forget_other_copies(self) -> None:
        """The harness may have imported a package that the subject has its own copy of."""
        loaded = {name.partition(".")[0] for name in sys.modules} - {"bystander", "hypothesis", "__main__"}
        stale = set(filter(self._is_ours, loaded))
        for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
            del sys.modules[name]

    def loaded_files(self) -> Iterator[str]:
        """The subject's files among the loaded modules. Raises if another stands in the place of one."""
        roots = self.subject.roots
        at_top = {os.path.splitext(entry)[0] for root in roots for entry in os.listdir(root)}
        at_top -= {"bystander", "__main__", *sys.stdlib_module_names}
        for name in sys.modules.keys() - self._not_the_subjects:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if not isinstance(file, str) or not os.path.isabs(file) or file in self.gate_files:
                continue
            if self.owns(file):
                yield file
            elif name.partition(".")[0] in at_top and defines(roots, name):
                raise CannotRun(f"the module {name} came from {file}, and not from {self.subject.name}")
            else:
                self._not_the_subjects.add(name)


def current_finder() -> SubjectFinder | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, SubjectFinder)), None)


def enter(subject: Subject) -> SubjectFinder:
    """From now on, this process imports `subject`."""
    if subject.environment:
        packages.use(subject.environment)
    finder, earlier = SubjectFinder(subject), current_finder()
    sys.meta_path[:] = [finder, *(other for other in sys.meta_path if other is not earlier)]  # pyright: ignore[reportCallIssue, reportArgumentType]
    sys.path[:0] = [*subject.roots, *finder.gate_folders]
    finder.forget_other_copies()
    isolate(subject, finder.sharing)
    return finder
