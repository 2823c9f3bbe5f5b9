"""Lays today's tests over a copy of a source, so that even `sys.path` tricks in them find that source."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..errors import CannotRun
from ..sources import git
from ..sources.trees import Tree, scratch_folder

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
_SOURCE_FOLDERS = ("src", "lib", "python")


@dataclass(frozen=True)
class Suite:
    """Today's tests. `paths` are those that the user named, relative to `home`."""

    home: Path
    paths: tuple[Path, ...]
    selectors: tuple[str, ...]
    """For each path, pytest's `::name` or nothing."""
    within_project: bool
    """If not, the tests have a folder of their own, directly under `home`."""

    def claims(self, file: Path) -> bool:
        """Whether this is a file of the tests. A module such as `ab_test.py` elsewhere is source."""
        if not self.within_project:
            return file.is_relative_to(self.paths[0].parts[0])
        if file.name == "conftest.py" or file in self.paths or str(file) in _SETTINGS:
            return True
        given = any(map(file.is_relative_to, self.paths))
        for folder in file.parents:
            near = given or folder.parent == Path() or any(path.is_relative_to(folder) for path in self.paths)
            if folder.name in _TEST_FOLDERS and near:
                return True
        return (
            given and file.suffix == ".py" and (file.stem.startswith("test_") or file.stem.endswith("_test"))
        )

    def files(self) -> Iterator[Path]:
        start = Path() if self.within_project else Path(self.paths[0].parts[0])
        return (start / file for file in _walk(self.home / start) if self.claims(start / file))

    def neighbours(self) -> Iterator[Path]:
        """What lies beside the tests in a folder such as `checks/`. It may be their support, or source."""
        for path in self.paths:
            folder = path if (self.home / path).is_dir() else path.parent
            packaged = any((self.home / folder).rglob("__init__.py"))
            if folder != Path() and folder.name not in _SOURCE_FOLDERS and not packaged:
                yield from (folder / file for file in _walk(self.home / folder))


def _walk(root: Path) -> Iterator[Path]:
    """The files and links under `root`, relative to it, less version control, caches and environments."""
    for folder, children, files in os.walk(root):
        skipped = [name for name in children if name in (".git", "__pycache__", "node_modules")]
        skipped += [name for name in children if Path(folder, name, "pyvenv.cfg").exists()]
        children[:] = [name for name in children if name not in skipped]
        links = [name for name in children if Path(folder, name).is_symlink()]
        yield from (Path(folder, name).relative_to(root) for name in (*files, *links) if name != ".git")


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


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)


def _carry_generated_modules(tree: Tree) -> None:
    """A build writes modules such as `_version.py`, which git ignores and so no revision holds."""
    assert tree.checkout is not None
    listing = git.git(
        tree.checkout, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    for name in listing.split("\0"):
        target = tree.root / name
        if name.endswith(".py") and (target.parent / "__init__.py").exists() and not target.exists():
            _copy(tree.checkout / name, target)


def stage(tree: Tree, suite: Suite, cleanup: ExitStack) -> Path:
    """The folder to run pytest in. The user's own folders are only read."""
    if tree.root == suite.home and suite.within_project:
        return tree.root
    if tree.checkout not in (None, tree.root):
        _carry_generated_modules(tree)
    root = scratch_folder(cleanup) / "tree"
    for file in _walk(tree.root):
        if not suite.claims(file):
            _copy(tree.root / file, root / file)
    for file in {*suite.files(), *(file for file in suite.neighbours() if not (root / file).exists())}:
        _copy(suite.home / file, root / file)
    return root


def import_roots(root: Path) -> list[Path]:
    folders = (root / name for name in _SOURCE_FOLDERS)
    return [
        *(folder for folder in folders if folder.is_dir() and not (folder / "__init__.py").exists()),
        root,
    ]
