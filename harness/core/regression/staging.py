"""Prepares a copy of each source, with today's tests laid over it, so that only the change differs.

Every build and every run takes place in a fresh copy at one and the same path. So absolute paths agree
between the sides, even `sys.path` tricks find the right source, and the user's own folders are only read.
"""

import filecmp
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import CannotRun
from ..sources.trees import Tree, scratch_folder
from . import checkouts
from .files import add, copy_afresh, discard, make_room, remove, walk
from .processes import end_of, environment_for, started
from .suite import SOURCE_FOLDERS, Suite

_COMPILED = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")


@dataclass
class StagedSource:
    name: str
    tree: Tree
    copy: Path
    """Ready to run, and never run in."""
    laid: set[Path] = field(default_factory=set)
    """The files in `copy` that are not this source's own: the tests, and what the checkouts share."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the source's files that the tests imported."""


def is_compiled(file: Path) -> bool:
    return bool(_COMPILED.search(file.name))


def import_folders(root: Path) -> list[Path]:
    """Where the source's top modules are, relative to `root`."""
    folders = (Path(name) for name in SOURCE_FOLDERS if (root / name).is_dir())
    return [*(folder for folder in folders if not (root / folder / "__init__.py").exists()), Path()]


class Stage:
    def __init__(self, names: Sequence[str], trees: Sequence[Tree], suite: Suite, cleanup: ExitStack) -> None:
        self.suite, self._cleanup, self.scratch = suite, cleanup, scratch_folder(cleanup)
        self.old = StagedSource(names[0], trees[0], self.scratch / "old")
        self.new = StagedSource(names[1], trees[1], self.scratch / "new")
        self.checkouts = list(dict.fromkeys(tree.checkout for tree in reversed(trees) if tree.checkout))
        self.root = self.scratch / "run" / (self.checkouts[0].name if self.checkouts else "tree")
        self.temporary = self.scratch / "tmp"
        self._ignored = {checkout: checkouts.ignored_entries(checkout) for checkout in self.checkouts}
        self._not_source = {checkout / entry for checkout, found in self._ignored.items() for entry in found}
        self.linked = {entry for entry in self._not_source if checkouts.cannot_be_copied(entry)}
        """Ignored files and folders that both sides reach through a link."""

    def other(self, side: StagedSource) -> StagedSource:
        return self.new if side is self.old else self.old

    def enter(self, side: StagedSource) -> None:
        """Put a fresh copy of `side` at `root`, and empty the temporary folder."""
        copy_afresh(side.copy, self.root)
        remove(self.temporary)
        self.temporary.mkdir()

    def prepare(self, python: str, build: str | None) -> None:
        sides = (self.old, self.new)
        for side in sides:
            self._copy_source(side)
        for side in sides:
            self._require_as_complete(side)
        for side in sides:
            own_tests = [file for file in walk(side.copy) if self.suite.claims(side.copy, file)]
            if side.tree.checkout is None:
                self._surround_wheel(side)
            elif build:
                self._build(side, python, build)
            self._lay_tests(side, own_tests)
            self._share_ignored(side, built=bool(build))

    def differences(self) -> list[Path]:
        """The files that the sides do not have in common."""

        def same(old: Path, new: Path) -> bool:
            if old.is_symlink() or new.is_symlink():
                return old.is_symlink() and new.is_symlink() and old.readlink() == new.readlink()
            return filecmp.cmp(old, new, shallow=False)

        olds, news = set(walk(self.old.copy)), set(walk(self.new.copy))
        alike = {file for file in olds & news if same(self.old.copy / file, self.new.copy / file)}
        return sorted((olds | news) - alike)

    def _copy_source(self, side: StagedSource) -> None:
        tree = side.tree
        side.copy.mkdir()
        for file in walk(tree.root, self._not_source | {self.scratch}):
            add(tree.root, file, side.copy, tree.checkout)
        if tree.checkout and tree.commit and tree.checkout != tree.root:
            checkouts.add_submodules(tree.checkout, tree.commit, side.copy, self._cleanup)
            checkouts.fill_lfs_pointers(tree.checkout, side.copy)

    def _require_as_complete(self, side: StagedSource) -> None:
        tree, submodules = side.tree, list[Path]()
        if tree.checkout and tree.commit and tree.checkout != tree.root:
            submodules = list(checkouts.submodules(tree.checkout, tree.commit))
        elif tree.checkout and tree.commit:
            # A submodule that is not initialised is an empty folder. One that is gone is part of the change.
            submodules = [path for path in checkouts.submodules(tree.root) if (tree.root / path).is_dir()]
        checkouts.require_as_complete(side.name, side.copy, submodules, self.other(side).copy)

    def _surround_wheel(self, side: StagedSource) -> None:
        """A wheel holds only packages, so the scripts and data around them come from the other side."""
        other = self.other(side)
        if other.tree.checkout is None:
            return
        taken = {*SOURCE_FOLDERS, *(entry.name for entry in side.copy.iterdir())}
        for file in walk(other.copy):
            top = other.copy / file.parts[0]
            is_module = top.suffix == ".py" or is_compiled(top) or (top / "__init__.py").exists()
            if top.name not in taken and not is_module and add(other.copy, file, side.copy):
                side.laid.add(file)

    def _build(self, side: StagedSource, python: str, build: str) -> None:
        """The build sees the side's own settings, and no ignored file that could pass for its result."""
        self.enter(side)
        # What an earlier build left, and git does not ignore, must look out of date.
        for file in walk(self.root):
            if is_compiled(file) or file.suffix in (".o", ".a"):
                os.utime(self.root / file, (0, 0), follow_symlinks=False)
        output, environment = self.scratch / "build.log", environment_for(python, self.temporary)
        with started(["/bin/sh", "-c", build], self.root, environment, output) as process:
            code = process.wait()
        if code:
            raise CannotRun(f"the build failed on {side.name} (exit code {code}): {end_of(output)}")
        remove(side.copy)
        self.root.rename(side.copy)

    def _lay_tests(self, side: StagedSource, own_tests: Sequence[Path]) -> None:
        without = self.linked | {self.scratch}
        tests = list(self.suite.files(without))
        for file in (*own_tests, *tests):
            discard(side.copy, file)
        for file in (*tests, *self.suite.neighbours(without)):
            if add(self.suite.home, file, side.copy):
                side.laid.add(file)

    def _share_ignored(self, side: StagedSource, built: bool) -> None:
        """A side gets what it lacks from its own checkout, and then from the other's."""
        for checkout in sorted(self.checkouts, key=lambda checkout: checkout != side.tree.checkout):
            takes_compiled = checkout == side.tree.checkout and not built
            for entry in self._ignored[checkout]:
                path = checkout / entry
                if is_compiled(entry) and not takes_compiled:
                    continue
                if path in self.linked:
                    if make_room(side.copy, entry):
                        (side.copy / entry).symlink_to(path)
                    continue
                is_folder = path.is_dir() and not path.is_symlink()
                for file in [entry / file for file in walk(path, {self.scratch})] if is_folder else [entry]:
                    if (takes_compiled or not is_compiled(file)) and add(checkout, file, side.copy):
                        side.laid.add(file)
                if is_folder and make_room(side.copy, entry):
                    (side.copy / entry).mkdir()
