"""Has pip download one wheel, and says why when it cannot. Nothing is installed and no sdist is built.

pip knows the user's indexes, proxies and certificates, but ends most failures with "No matching
distribution". The cause stands only in its log, so that is read here.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.specifiers import Specifier
from packaging.tags import Tag, sys_tags
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..errors import CannotRun

_FLAGS = (
    "--no-deps",
    "--only-binary=:all:",
    "--ignore-requires-python",  # The few files that a gate runs often work on an older Python.
    "--no-cache-dir",  # pip would keep a copy of the whole wheel.
    "--disable-pip-version-check",
    "--no-input",
    "--no-color",
    "--quiet",
)
_LINK = re.compile(r"(?:Found link|Skipping link: .*?:) (\w+://\S+)")
_FAILED_PAGE = re.compile(r"Could not fetch URL (\S+): (.*) - skipping")
_HTTP_STATUS = re.compile(r"\b(\d{3}) (?:Client Error|Server Error|error responses)")
_NAMED_AT_MOST = 5


@dataclass(frozen=True)
class _File:
    """A file that an index offers. An sdist has no tags."""

    version: Version
    tags: frozenset[Tag]


@dataclass(frozen=True)
class _Attempt:
    wheel: Path | None
    log: str
    errors: str


def _run_pip(requirement: str, scratch: Path, flags: Sequence[str] = ()) -> _Attempt:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    log = folder / "pip.log"
    log.touch()
    command = [sys.executable, "-P", "-m", "pip", "download", *_FLAGS, *flags]
    pip = subprocess.run(
        [*command, "--log", str(log), "--dest", str(folder), requirement],
        # What a killed pip has half downloaded then lies where the next run clears it away.
        env=os.environ | {"TMPDIR": str(folder)},
        capture_output=True,
        text=True,
        errors="replace",
    )
    wheel = None if pip.returncode else next(folder.glob("*.whl"), None)
    errors = pip.stderr.strip() or f"it saved no wheel and ended with status {pip.returncode}"
    return _Attempt(wheel, log.read_text(encoding="utf-8", errors="replace"), errors)


def _files_offered(project: str, log: str) -> list[_File]:
    files = []
    for url in _LINK.findall(log):
        filename = unquote(urlsplit(url).path).rpartition("/")[2]
        try:
            if filename.endswith(".whl"):
                name, version, _, tags = parse_wheel_filename(filename)
            else:
                (name, version), tags = parse_sdist_filename(filename), frozenset()
        except ValueError:
            continue  # Indexes also list eggs and installers.
        if name == project:
            files.append(_File(version, tags))
    return files


def _of_version(files: list[_File], version: Version) -> list[_File]:
    return [file for file in files if Specifier(f"=={version}").contains(file.version, prereleases=True)]


def _foreign_tags(files: list[_File]) -> list[Tag]:
    """The tags of these wheels, the nearest to this machine first. Empty if one fits this Python."""
    tags, ours = {tag for file in files for tag in file.tags}, set(sys_tags())
    if tags & ours:
        return []
    platforms = {tag.platform for tag in ours}
    return sorted(
        tags, key=lambda tag: (tag.platform not in platforms, "linux" not in tag.platform, str(tag))
    )


def _flags_for(tag: Tag) -> list[str]:
    implementation = tag.interpreter.rstrip("0123456789")
    return [
        f"--implementation={implementation}",
        f"--python-version={tag.interpreter.removeprefix(implementation)}",
        f"--abi={tag.abi}",
        f"--platform={tag.platform}",
    ]


def _index_failures(log: str) -> list[str]:
    failures = []
    for url, reason in dict(_FAILED_PAGE.findall(log)).items():
        status = _HTTP_STATUS.search(reason)
        if not status:
            failures.append(f"the index {url} cannot be reached ({reason})")
        elif status[1] != "404":  # That is how an index says that it lacks the project.
            failures.append(f"the index {url} answered HTTP {status[1]}")
    return failures


def pip_said(errors: str) -> str:
    """pip's error without the warnings before it, or the last line of its traceback."""
    if "Traceback (most recent call last)" in errors:
        return f"pip said: {errors.splitlines()[-1]}"
    start = re.search(r"^error\b", errors, re.IGNORECASE | re.MULTILINE)
    return "pip said: " + " ".join(errors[start.start() if start else 0 :].split())


def _some(names: Sequence[object]) -> str:
    more = f" and {len(names) - _NAMED_AT_MOST} more" if len(names) > _NAMED_AT_MOST else ""
    return ", ".join(map(str, names[:_NAMED_AT_MOST])) + more


def _cause(project: str, version: Version, attempt: _Attempt) -> str:
    if "No matching distribution" not in attempt.errors:
        if status := _HTTP_STATUS.search(attempt.errors):
            return f"its download was answered with HTTP {status[1]}. {pip_said(attempt.errors)}"
        return pip_said(attempt.errors)
    # An index that failed may hold the wheel, so what the others lack proves nothing.
    if failures := _index_failures(attempt.log):
        return "; ".join(failures)
    files = _files_offered(project, attempt.log)
    release = _of_version(files, version)
    if not release and "Ignoring indexes" in attempt.log:
        return "pip is set to use no index (no-index), and its find-links do not hold this release"
    if not files:
        return f"no index that pip uses has a project named {project}"
    if not release:
        newest_first = sorted({file.version for file in files}, reverse=True)
        return f"there is no such version. The index has {_some(newest_first)}"
    if not any(file.tags for file in release):
        return "it has only an sdist, which is never built. Unpack or build it, and name that folder or wheel"
    if foreign := _foreign_tags(release):
        ours = next(iter(sys_tags()))
        return f"its wheels are only for another Python or platform: {_some(foreign)}. This is {ours}"
    return pip_said(attempt.errors)


def download_wheel(project: str, version: Version, scratch: Path, *, any_platform: bool) -> Path:
    """With `any_platform`, a wheel for another Python or platform serves if there is none for this one."""
    requirement = f"{project}=={version}"
    attempt = _run_pip(requirement, scratch)
    if attempt.wheel is None and any_platform:
        foreign = _foreign_tags(_of_version(_files_offered(project, attempt.log), version))
        if foreign:
            attempt = _run_pip(requirement, scratch, _flags_for(foreign[0]))
    if attempt.wheel is None:
        raise CannotRun(f"cannot fetch a wheel of {requirement}: {_cause(project, version, attempt)}")
    return attempt.wheel
