"""Case files: a concrete case as JSON, which owes nothing to a seed, a Hypothesis version or a machine."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotRun
from .files import read_text, write_text

FORMAT = 1
DEFAULT_CORPUS = Path("bystander-corpus")
DEFAULT_CASES = Path(".bystander/cases")


@dataclass(frozen=True)
class SavedCase:
    law: str
    case: str
    """As JSON text. Only the process that has loaded the gate can tell whether it fits the law."""
    target: str | None = None
    """Without one, the case is for every target that has the law."""
    before: tuple[str, ...] = ()
    """Cases that must run first, in the same process, for this one to fail."""
    subject: str | None = None
    lines: tuple[str, ...] = ()
    """The case as a person reads it."""
    path: Path | None = None

    def is_for(self, law: str, target: str) -> bool:
        return self.law == law and self.target in (None, target)


def read_case(path: Path) -> SavedCase:
    damaged = f"{path} is not a usable case file"
    try:
        content = json.loads(read_text(path, "case file"))
    except (ValueError, RecursionError) as error:
        raise CannotRun(f"{damaged}: it is not JSON ({error})") from None
    if not isinstance(content, dict) or not {"format", "law", "case"} <= set(content):
        raise CannotRun(f'{damaged}: it must be an object with "format", "law" and "case"')
    if content["format"] != FORMAT:
        raise CannotRun(f"{damaged}: it has format {content['format']!r}, and this version reads {FORMAT}")
    target, before, subject = content.get("target"), content.get("before", []), content.get("subject")
    if not isinstance(target, str | None) or not isinstance(before, list):
        raise CannotRun(f'{damaged}: "target" must be text, and "before" a list of cases')
    return SavedCase(
        str(content["law"]),
        json.dumps(content["case"]),
        target,
        tuple(map(json.dumps, before)),
        subject if isinstance(subject, str) else None,
        path=path,
    )


def read_corpus(folder: Path | None) -> list[SavedCase]:
    """Every case file under `folder`. With None, those under the default folder if there is one."""
    if folder is not None and not folder.is_dir():
        raise CannotRun(f"there is no corpus folder {str(folder)!r}")
    return [read_case(path) for path in sorted((folder or DEFAULT_CORPUS).rglob("*.json"))]


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)[-60:].strip("-.")


def write_case(saved: SavedCase, folder: Path) -> Path:
    """The name holds a digest of the case, so a later run never overwrites a different one."""
    identity = json.dumps([saved.law, saved.target, saved.before, saved.case])
    name = f"{_file_name(saved.law)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.json"
    path = folder.absolute() / (_file_name(saved.subject or "") or "here") / name
    head = {"format": FORMAT, "law": saved.law, "target": saved.target, "subject": saved.subject}
    # Each case goes on one line: indented, a list of tokens would take a line for each.
    parts = [json.dumps({**head, "steps": saved.lines}, indent=1).removesuffix("\n}")]
    if saved.before:
        parts.append(' "before": [\n  ' + ",\n  ".join(saved.before) + "\n ]")
    parts.append(f' "case": {saved.case}')
    write_text(path, ",\n".join(parts) + "\n}\n")
    return path
