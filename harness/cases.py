"""Case files: a concrete case as JSON, which owes nothing to a seed, a Hypothesis version or a machine."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ..properties import LAWS, Law
from .engine.records import Result
from .errors import CannotRun
from .files import read_text, write_text

FORMAT = 1
DEFAULT_CORPUS = Path("bystander-corpus")
DEFAULT_CASES = Path(".bystander/cases")


class SavedCase(NamedTuple):
    law: Law
    case: Any
    """As JSON data."""
    subject: str | None


@cache
def _adapter(case_type: type) -> TypeAdapter:
    # A dataclass takes no config of its own here, but inherits that of a container.
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    return TypeAdapter(tuple[case_type], config=config)  # pyright: ignore[reportInvalidTypeForm]


def encode(case: Any) -> Any:
    return _adapter(type(case)).dump_python((case,), mode="json")[0]


def decode(case_type: type, data: Any) -> Any:
    return _adapter(case_type).validate_json(json.dumps([data]))[0]


def _explain(error: ValidationError) -> str:
    """A step that fits no type of step gives errors for all of them. Keep those of the type that it names."""
    errors = error.errors()
    other_types = {e["loc"][:-1] for e in errors if e["loc"][-1:] == ("op",)}
    relevant = [e for e in errors if not any(e["loc"][: len(t)] == t for t in other_types)]
    first = (relevant or [e for e in errors if e["loc"][-1] == "op"])[0]
    path = [str(part) for part in first["loc"][1:] if str(part).islower() or str(part).isdigit()]
    return f"{'.'.join(['case', *path])}: {first['msg'] if relevant else 'there is no such step'}"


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
    if (law := LAWS.get(str(content["law"]))) is None:
        raise CannotRun(f"{damaged}: there is no law {content['law']!r}")
    try:
        decode(law.case_type, content["case"])
    except ValidationError as error:
        raise CannotRun(f"{damaged}: {_explain(error)}") from None
    subject = content.get("subject")
    return SavedCase(law, content["case"], subject if isinstance(subject, str) else None)


def read_corpus(folder: Path | None) -> list[SavedCase]:
    """Every case file under `folder`. With None, those under the default folder if there is one."""
    if folder is not None and not folder.is_dir():
        raise CannotRun(f"there is no corpus folder {str(folder)!r}")
    return [read_case(path) for path in sorted((folder or DEFAULT_CORPUS).rglob("*.json"))]


def case_lines(result: Result) -> list[str]:
    return decode(LAWS[result.law].case_type, result.counterexample).lines()


def save_case(result: Result, folder: Path) -> None:
    """The name holds a digest of the case, so a later run never overwrites a different one."""
    digest = hashlib.sha256(json.dumps(result.counterexample).encode()).hexdigest()[:8]
    subject = re.sub(r"[^\w.-]+", "-", result.subject)[-60:].strip("-.") or "here"
    path = folder.absolute() / subject / f"{result.law}-{digest}.json"
    head = {"format": FORMAT, "law": result.law, "subject": result.subject, "steps": case_lines(result)}
    # The case goes on one line: indented, a list of tokens would take a line for each.
    text = json.dumps(head, indent=1).removesuffix("\n}")
    try:
        write_text(path, f'{text},\n "case": {json.dumps(result.counterexample)}\n}}\n')
        result.case = str(path)
    except CannotRun as error:
        result.note = f"the case was not saved: {error}"  # The finding itself must not be lost.
