"""Reading and writing the user's files, with errors that name the file."""

import json
import os
from pathlib import Path

from .errors import CannotRun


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
