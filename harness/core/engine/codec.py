"""Cases as JSON text. Every case runs from its text, so what is saved is exactly what failed."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any

from ..errors import CannotRun

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError


def _converts_itself(case_type: object) -> bool:
    """A case that holds a user's values has `to_json`, and a reader. Any other is a typed dataclass."""
    return hasattr(case_type, "from_json")


@cache
def _adapter(case_type: type) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter

    # A dataclass takes no config of its own here, but inherits that of a container.
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    return TypeAdapter(tuple[case_type], config=config)  # pyright: ignore[reportInvalidTypeForm]


def prepare(case_type: Any) -> None:
    """Do the slow part once, before the process is forked."""
    if not _converts_itself(case_type):
        _adapter(case_type)


def encode(case: Any) -> str:
    if not hasattr(case, "to_json"):
        return json.dumps(_adapter(type(case)).dump_python((case,), mode="json")[0])
    try:
        return json.dumps(case.to_json())
    except TypeError as error:
        raise CannotRun(str(error)) from None


def _explain(error: "ValidationError") -> str:
    """A step that fits no type of step gives errors for all of them. Keep those of the type that it names."""
    errors = error.errors()
    other_types = {e["loc"][:-1] for e in errors if e["loc"][-1:] == ("op",)}
    relevant = [e for e in errors if not any(e["loc"][: len(t)] == t for t in other_types)]
    first = (relevant or [e for e in errors if e["loc"][-1] == "op"])[0]
    path = [str(part) for part in first["loc"][1:] if str(part).islower() or str(part).isdigit()]
    return f"{'.'.join(['case', *path])}: {first['msg'] if relevant else 'there is no such step'}"


def decode(case_type: Any, text: str) -> Any:
    if _converts_itself(case_type):
        try:
            return case_type.from_json(json.loads(text))
        except (ValueError, TypeError, KeyError) as error:
            raise CannotRun(f"case: {error}") from None
    from pydantic import ValidationError

    try:
        return _adapter(case_type).validate_json(f"[{text}]")[0]
    except ValidationError as error:
        raise CannotRun(_explain(error)) from None
