"""Reading and writing files, with errors that name the file."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_cache_path

from .errors import CannotRun


def cache_folder() -> Path:
    return Path(os.environ.get("BYSTANDER_CACHE") or user_cache_path("bystander")).absolute()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_text(path: Path, what: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise CannotRun(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise CannotRun(f"the {what} {path} is not Unicode text: {error}") from None


def prepare(*paths: Path | None) -> None:
    """Fail before a long run, not after it, if one of these files could not be written."""
    for path in filter(None, paths):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise CannotRun(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'read-only'}")


def write_text(path: Path, text: str) -> None:
    """A plain file is replaced in one step. A link or a device, such as /dev/stdout, is written through."""
    prepare(path)
    direct = path.is_symlink() or (path.exists() and not path.is_file())
    partial = path if direct else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, "utf-8", "backslashreplace")
        if not direct:
            partial.replace(path)
    except OSError as error:
        raise CannotRun(f"cannot write {path}: {error.strerror}") from None


def write_reports(reports: Iterable[tuple[Path | None, str]]) -> None:
    """Write all that can be written, then raise for the others. Several commands share a job's summary."""
    summary, problems = os.environ.get("GITHUB_STEP_SUMMARY"), []
    for path, text in reports:
        try:
            if path and summary and path.resolve() == Path(summary).resolve():
                with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(f"\n{text}" if file.tell() else text)
            elif path:
                write_text(path, text)
        except (CannotRun, OSError) as error:
            problems.append(
                str(error) if isinstance(error, CannotRun) else f"cannot write {path}: {error.strerror}"
            )
    if problems:
        raise CannotRun("; ".join(problems))
