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
    """Today's tests. `files` are the tests and what supports them, relative to `home`."""

    home: Path
    arguments: tuple[str, ...]
    files: frozenset[Path]


def _walk(root: Path) -> Iterator[Path]:
    """The files under `root`, relative to it, less version control, caches and virtual environments."""
    for folder, children, files in os.walk(root):
        skipped = [name for name in children if name in (".git", "__pycache__", "node_modules")]
        skipped += [name for name in children if Path(folder, name, "pyvenv.cfg").exists()]
        children[:] = [name for name in children if name not in skipped]
        yield from (Path(folder, name).relative_to(root) for name in files if name != ".git")


def is_test_file(path: Path) -> bool:
    named = path.suffix == ".py" and (path.stem.startswith("test_") or path.stem.endswith("_test"))
    return named or path.name == "conftest.py" or bool(_TEST_FOLDERS & set(path.parts[:-1]))


def _holds_only_tests(home: Path, folder: Path) -> bool:
    """A folder such as `checks/`: not the project's root, not a source folder, and with no package inside."""
    return folder != home and folder.name not in _SOURCE_FOLDERS and not any(folder.rglob("__init__.py"))


def find_suite(paths: Sequence[str], trees: Sequence[Tree]) -> Suite:
    """`paths` may end in pytest's `::name`. They are looked for here, then in each source's checkout."""
    checkouts = [tree.checkout for tree in trees if tree.checkout]
    found: list[tuple[Path, str]] = []
    for given in paths:
        file, marker, selector = given.partition("::")
        path = next((p.resolve() for base in (Path(), *checkouts) if (p := base / file).exists()), None)
        if path is None:
            raise CannotRun(f"there are no tests at {file!r}")
        found.append((path, marker + selector))
    folders = [path if path.is_dir() else path.parent for path, _ in found]
    common = Path(os.path.commonpath(folders))
    homes = (*checkouts, git.top_level(common))
    home = next((h for h in homes if h and common.is_relative_to(h)), None)
    outside = home is None
    home = home or common.parent
    support = [folder.relative_to(home) for folder in folders if outside or _holds_only_tests(home, folder)]
    listed = (common.relative_to(home) / file for file in _walk(common)) if outside else _walk(home)
    files = {file for file in listed if is_test_file(file) or any(map(file.is_relative_to, support))}
    files |= {path.relative_to(home) for path, _ in found if path.is_file()}
    files |= {Path(name) for name in _SETTINGS if (home / name).is_file()}
    return Suite(
        home, tuple(f"{path.relative_to(home)}{selector}" for path, selector in found), frozenset(files)
    )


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
    if tree.root == suite.home:
        return tree.root
    if tree.checkout not in (None, tree.root):
        _carry_generated_modules(tree)
    root = scratch_folder(cleanup) / "tree"
    for file in _walk(tree.root):
        if not is_test_file(file):
            _copy(tree.root / file, root / file)
    for file in suite.files:
        _copy(suite.home / file, root / file)
    return root


def import_roots(root: Path) -> list[Path]:
    folders = (root / name for name in _SOURCE_FOLDERS)
    return [
        *(folder for folder in folders if folder.is_dir() and not (folder / "__init__.py").exists()),
        root,
    ]
