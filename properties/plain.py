"""Plain data as JSON, and back with its types: what JSON lacks becomes an object with one key."""

import json
import math
import struct
from typing import Any

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def _float_name(value: float) -> str:
    """A NaN with a sign or a payload is written as its bits."""
    bits = struct.pack(">d", value)
    return str(value) if bits == struct.pack(">d", float(str(value))) else f"0x{bits.hex()}"


def to_json(value: Any) -> Any:
    """Raises `TypeError` for anything else, a subclass included, since it would come back as another type."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": _float_name(value)}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is list:
        return [to_json(item) for item in value]
    if kind is tuple:
        return {"tuple": [to_json(item) for item in value]}
    if kind in (set, frozenset):
        return {kind.__name__: sorted((to_json(item) for item in value), key=json.dumps)}
    if kind is dict:
        return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
    raise TypeError(f"a {kind.__name__}")


def from_json(data: Any) -> Any:
    match data:
        case list():
            return [from_json(item) for item in data]
        case dict() if len(data) == 1:
            ((kind, content),) = data.items()
            return _from_tagged(kind, content)
        case dict():
            raise ValueError(f'a dict is written as {{"dict": [[key, value], ...]}}, not as {data}')
    return data


def _from_tagged(kind: str, content: Any) -> Any:
    match kind, content:
        case "float", str() if content.startswith("0x") and len(content) == 18:
            return struct.unpack(">d", bytes.fromhex(content[2:]))[0]
        case "float", str():
            return float(content)
        case "bytes", str():
            return bytes.fromhex(content)
        case "dict", list():
            return {from_json(key): from_json(item) for key, item in content}
        case _, list() if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](from_json(item) for item in content)
    raise ValueError(f"{{{kind!r}: {content!r}}} is no plain value")


def named_to_json(values: dict[str, Any]) -> dict[str, Any]:
    """For values that came from a user's strategies."""
    data = {}
    for name, value in values.items():
        try:
            data[name] = to_json(value)
        except TypeError as error:
            raise TypeError(
                f"the strategy for {name!r} gave {error}, which a case file cannot hold. Draw plain data "
                "(numbers, strings, bytes, lists, tuples, sets and dicts), and build it inside the law"
            ) from None
    return data
