"""Finds today's tests, and tells their files from the source's."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import CannotRun
from ..sources import git
from ..sources.trees import Tree
from .files import walk

SOURCE_FOLDERS = ("src", "lib", "python")
_TEST_FOLDERS = {"test", "tests"}
_SETTINGS = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_DOCUMENTS = (".md", ".rst", ".txt")


def _holds(file: Path, line_start: bytes) -> bool:
    return file.is_file() and bool(re.search(rb"^[ \t]*" + line_start, file.read_bytes(), re.MULTILINE))


def _holds_only_doctests(file: Path) -> bool:
    return _holds(file, rb"(.*[\"'])?>>> ") and not _holds(file, rb"(async )?def test")


@dataclass(frozen=True)
class Suite:
    """Today's tests. `paths` are those that the user named, relative to `home`."""

    home: Path
    paths: tuple[Path, ...]
    selectors: tuple[str, ...]
    """For each path, pytest's `::name` or nothing."""
    within_project: bool
    """If not, the tests have a folder of their own, directly under `home`."""

    @property
    def ids(self) -> list[str]:
        """What the user asked for, as pytest names it. The top folder is ""."""
        pairs = zip(self.paths, self.selectors, strict=True)
        return ["/".join(path.parts) + selector for path, selector in pairs]

    def claims(self, root: Path, file: Path) -> bool:
        """Whether `root / file` is a file of the tests. A module such as `ab_test.py` elsewhere is source."""
        if not self.within_project:
            return file.is_relative_to(self.paths[0].parts[0])
        if file.name == "conftest.py" or str(file) in _SETTINGS:
            return True
        given = any(map(file.is_relative_to, self.paths))
        for folder in file.parents:
            near = given or folder.parent == Path() or any(path.is_relative_to(folder) for path in self.paths)
            if folder.name in _TEST_FOLDERS and near:
                return True
        if not given:
            return False
        if file.suffix != ".py":
            return file in self.paths or (file.suffix in _DOCUMENTS and _holds_only_doctests(root / file))
        if file.stem.startswith("test_") or file.stem.endswith("_test"):
            return True
        return file in self.paths and not _holds_only_doctests(self.home / file)

    def files(self, without: Container[Path]) -> Iterator[Path]:
        start = Path() if self.within_project else Path(self.paths[0].parts[0])
        found = (start / file for file in walk(self.home / start, without))
        return (file for file in found if self.claims(self.home, file))

    def neighbours(self, without: Container[Path]) -> Iterator[Path]:
        """What lies beside the tests in a folder such as `checks/`. It may be their support, or source."""
        for path in self.paths:
            folder = path if (self.home / path).is_dir() else path.parent
            if folder != Path() and folder.name not in SOURCE_FOLDERS:
                files = [folder / file for file in walk(self.home / folder, without)]
                if not any(file.name == "__init__.py" for file in files):
                    yield from files


def find_suite(paths: Sequence[str], trees: Sequence[Tree]) -> Suite:
    """`paths` may end in pytest's `::name`. They are looked for here, then in each source's checkout."""
    checkouts = [tree.checkout for tree in trees if tree.checkout]
    found, selectors = list[Path](), list[str]()
    for given in paths:
        file, marker, selector = given.partition("::")
        path = next((p.resolve() for base in (Path(), *checkouts) if (p := base / file).exists()), None)
        if path is None:
            raise CannotRun(f"there are no tests at {file!r}")
        found.append(path)
        selectors.append(marker + selector)
    common = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in found]))
    project = next((h for h in (*checkouts, git.top_level(common)) if h and common.is_relative_to(h)), None)
    home = project or common.parent
    return Suite(home, tuple(path.relative_to(home) for path in found), tuple(selectors), project is not None)
