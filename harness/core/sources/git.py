"""Reads a git repository without touching its work tree or its index."""

import os
import shutil
import subprocess
from pathlib import Path

from ..errors import CannotRun
from ..subjects import is_code

# A git hook sets these, and they would point every command at the hook's own repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")


def git(folder: Path, *arguments: str, **environment: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, env=inherited | environment, stdin=subprocess.DEVNULL
        )
    except FileNotFoundError:
        raise CannotRun("git is not installed") from None
    if done.returncode:
        raise CannotRun(f"git {arguments[0]} failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def top_level(folder: Path) -> Path | None:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel"))
    except CannotRun:
        return None


def commit_of(folder: Path, revision: str) -> str:
    """`REV...` is the merge base of REV and HEAD, as in git."""
    if revision.endswith("..."):
        return _merge_base(folder, revision.removesuffix("..."))
    if top_level(folder) is None:
        raise CannotRun(f"{folder} is not a git checkout, so it has no revision {revision!r}")
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except CannotRun:
        remote = git(folder, "for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{revision}")
        advice = (
            f"Did you mean {remote.split()[0]}?"
            if revision and remote
            else "A shallow clone may need a fetch"
        )
        raise CannotRun(f"{folder} has no revision {revision!r}. {advice}") from None


def _merge_base(folder: Path, revision: str) -> str:
    commit = commit_of(folder, revision)
    try:
        return git(folder, "merge-base", commit, "HEAD")
    except CannotRun:
        raise CannotRun(
            f"{revision} and HEAD have no merge base in {folder} (a shallow clone may need a fetch)"
        ) from None


def is_ancestor(folder: Path, first: str, last: str) -> bool:
    return not git(folder, "rev-list", "-1", f"{last}..{first}")


def head_of(folder: Path) -> str | None:
    """The commit that a tracked folder stands on, marked if it has changes on top."""
    try:
        if not git(folder, "ls-tree", "HEAD", "."):
            return None
        changed = git(folder, "status", "--porcelain", ".")
        return git(folder, "rev-parse", "HEAD") + (" with uncommitted changes" if changed else "")
    except CannotRun:
        return None


def export(folder: Path, commit: str, scratch: Path) -> Path:
    """Write out `folder` as it was at `commit`. Unlike `git archive`, this keeps `export-ignore` files."""
    tree, prefix = scratch / "work" / folder.name, git(folder, "rev-parse", "--show-prefix")
    tree.mkdir(parents=True)
    private = {
        "GIT_DIR": git(folder, "rev-parse", "--absolute-git-dir"),
        "GIT_INDEX_FILE": str(scratch / "index"),
        "GIT_WORK_TREE": str(tree),
        "GIT_LFS_SKIP_SMUDGE": "1",
    }
    git(tree, "read-tree", "--no-sparse-checkout", f"{commit}:{prefix}", **private)
    git(tree, "checkout-index", "--all", **private)
    return tree


def ignored(checkout: Path) -> list[str]:
    """The files and whole folders that git ignores, without those in submodules."""
    names = git(checkout, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return list(filter(None, names.split("\0")))


def supply_generated_modules(checkout: Path, tree: Path) -> None:
    """A package may not import without a git-ignored module, which no revision has.

    One such as `_version.py` is copied. Any other is linked, so that its use is seen: it is today's code.
    """
    for name in ignored(checkout):
        module = tree / name
        if module.suffix == ".py" and module.with_name("__init__.py").is_file() and not module.exists():
            if "version" in module.name:
                shutil.copyfile(checkout / name, module)
            else:
                os.symlink(checkout / name, module)


def link_ignored_data(checkout: Path, tree: Path) -> None:
    """Git-ignored data, such as a model's weights, belongs to no revision, so all of them share it."""
    for name in ignored(checkout):
        link = tree / name
        if is_code(link.name) or link.name == "__pycache__" or os.path.lexists(link):
            continue
        if link.parent.is_dir() and link.parent.resolve() == link.parent:
            link.symlink_to(checkout / name)


def commits_between(folder: Path, first: str, last: str) -> list[str]:
    """Both ends and the first-parent commits between them, oldest first."""
    first, last = commit_of(folder, first), commit_of(folder, last)
    if first == last or not is_ancestor(folder, first, last):
        raise CannotRun(f"{first[:10]} is not an ancestor of {last[:10]}")
    return [first, *git(folder, "rev-list", "--first-parent", "--reverse", f"{first}..{last}").split()]
