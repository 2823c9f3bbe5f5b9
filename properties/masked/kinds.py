"""The kind of an input or an output: which of the batch's dimensions it begins with.

It is "scalar" or "metric" for none, "row", the name of an axis such as "token", or several as in
"height by width".
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ..kit.inputs import Input, PerToken

SCALARS = ("scalar", "metric")
NO_AXES = (*SCALARS, "row")
_ROOT = "result"


def kind_along(axes: Sequence[str]) -> str:
    return " by ".join(axes)


def axes_of(kind: str) -> list[str]:
    return [] if kind in NO_AXES else kind.split(" by ")


def kind_of_input(declared: Input) -> str:
    return kind_along(declared.axes) if isinstance(declared, PerToken) else "row"


def as_declared(kind: str) -> str:
    """As one writes it after `output=`."""
    names = ", ".join(f'"{name}"' for name in axes_of(kind) or [kind])
    return f"({names})" if "," in names else names


def _as_keys(path: str) -> str:
    """A dict in `output=` also mirrors a dataclass."""
    return re.sub(r"\.(\w+)", r"['\1']", path)


def _is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith(f"{outer}[")


class OutputKinds:
    """What `output=` says of each output. A kind holds for all that is beneath its place in the tree."""

    def __init__(self, declared: Any) -> None:
        self._tensors: dict[str, str] = {}
        """A tuple of axes mirrors a tuple, unless the result has one tensor there."""
        self.by_path: dict[str, Any] = dict(self._walk(declared, _ROOT))

    def _walk(self, declared: Any, path: str) -> Iterator[tuple[str, Any]]:
        if isinstance(declared, Mapping):
            branches = declared.items()
        elif isinstance(declared, tuple | list):
            branches = enumerate(declared)
            are_axes = all(isinstance(each, str) and each not in NO_AXES for each in declared)
            if are_axes and len(set(declared)) == len(declared):
                self._tensors[_as_keys(path)] = kind_along(declared)
        else:
            if declared is not None:
                yield path, declared
            return
        for key, branch in branches:
            yield from self._walk(branch, f"{path}[{key!r}]")

    @property
    def all(self) -> set[str]:
        return set(self.by_path.values())

    def of(self, output: str) -> str | None:
        """None for one that is left out."""
        path = _as_keys(output)
        kinds = (kind for outer, kind in self.by_path.items() if _is_within(path, _as_keys(outer)))
        return self._tensors.get(path) or next(kinds, None)

    def missing_from(self, outputs: Collection[str]) -> list[str]:
        paths = list(map(_as_keys, outputs))
        return [
            declared
            for declared in self.by_path
            if not any(_is_within(p, _as_keys(declared)) or _is_within(_as_keys(declared), p) for p in paths)
        ]
