"""A result as a tree, each of whose leaves is an output that is named by its path."""

import dataclasses
import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from enum import Enum
from typing import Any

import numpy as np

_NUMBERS = (bool, int, float, complex)
_PLAIN: tuple[Any, ...] = (*_NUMBERS, str, bytes)
# A longer list of plain values, such as a text's tokens, is one output and not hundreds.
_MAX_LIST_OF_OUTPUTS = 8
_MAX_SHOWN_NUMBERS = 8
_MAX_EXACT_NUMBERS = 64
_MAX_SHOWN_LENGTH = 80
_UNITS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}


def unit_of(dtype: str) -> float:
    """The relative distance between neighbouring values. It is 0 for whole numbers."""
    return _UNITS.get(dtype, 0.0)


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """The numbers of a tensor or a NumPy array."""

    values: np.ndarray
    dtype: str
    """The subject's own. NumPy has no bfloat16, so `values` may be wider."""
    pieces: tuple[tuple[int, ...], ...] = ()
    """If it stands for several tensors set end to end, their shapes."""

    @property
    def form(self) -> str:
        if self.pieces:
            return f"the shapes {show([list(shape) for shape in self.pieces])}"
        return f"the shape {list(self.values.shape)}"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Array)
            and (self.dtype, self.pieces) == (other.dtype, other.pieces)
            and np.array_equal(self.values, other.values)
        )

    def __repr__(self) -> str:
        return self._text(_MAX_SHOWN_NUMBERS)

    def _text(self, most: int) -> str:
        if self.values.size > most:
            return f"{self.dtype} of shape {list(self.values.shape)}"
        return f"{self.dtype}({self._nested(self.values.tolist())})"

    def _nested(self, values: Any) -> str:
        if isinstance(values, list):
            return f"[{', '.join(map(self._nested, values))}]"
        # Nine digits tell any two float32 values apart.
        return f"{values:.9g}" if isinstance(values, float) and self.dtype != "float64" else repr(values)

    def exact_text(self) -> str:
        text = self._text(_MAX_EXACT_NUMBERS)
        if self.values.size <= _MAX_EXACT_NUMBERS:
            return text
        bits = (
            np.where(self.values != self.values, np.nan, self.values) if unit_of(self.dtype) else self.values
        )
        return f"{text}, with the SHA-256 {hashlib.sha256(bits.tobytes()).hexdigest()}"


Outputs = dict[str, Any]
"""By name: an `Array`, or a plain value."""


def _branches(tree: Any) -> list[tuple[str, Any]] | None:
    """Each with its step of the path. None for a leaf."""
    if isinstance(tree, Mapping):
        return [(f"[{plain_copy(key)!r}]", item) for key, item in tree.items()]
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return [(f".{field.name}", getattr(tree, field.name, None)) for field in dataclasses.fields(tree)]
    if isinstance(tree, tuple | list | deque | range):
        is_long = len(tree) > _MAX_LIST_OF_OUTPUTS and all(type(item) in _PLAIN for item in tree)
        return None if is_long else [(f"[{index}]", item) for index, item in enumerate(tree)]
    return None


def leaves(
    tree: Any, name: str, is_whole: Callable[[str, Any], bool] = lambda name, tree: False
) -> Iterator[tuple[str, Any]]:
    """The subject's own objects, by name. Those that are None are skipped. What `is_whole` is not opened."""
    if tree is None:
        return
    if type(tree) in _PLAIN or is_whole(name, tree) or not (branches := _branches(tree)):
        yield name, tree
        return
    for step, branch in branches:
        yield from leaves(branch, name + step, is_whole)


def _from_tensor(tensor: Any) -> Array:
    dtype = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return _real(tensor.numpy(force=True), dtype)


def _real(values: np.ndarray, dtype: str) -> Array:
    """A complex number is a pair of real ones."""
    if values.dtype.kind != "c":
        return Array(values, dtype)
    return Array(np.stack([np.real(values), np.imag(values)], axis=-1), str(np.real(values).dtype))


def plain_copy(value: Any) -> Any:
    """Data of the built-in types that shares nothing with `value`. `TypeError` if it has no such form."""
    if value is None or type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return plain_copy(value.value)
    if hasattr(value, "tolist"):
        return plain_copy(value.tolist())
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, Mapping):
        return {plain_copy(key): plain_copy(item) for key, item in value.items()}
    if isinstance(value, Set):
        return frozenset(map(plain_copy, value))
    if isinstance(value, tuple):
        return tuple(map(plain_copy, value))
    if isinstance(value, list | deque | range):
        return list(map(plain_copy, value))
    for kind in _PLAIN:
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a {type(value).__name__}")


def value_of(leaf: Any) -> Any:
    """An `Array`, which may share the leaf's memory, or a plain value. `TypeError` if there is none."""
    if hasattr(leaf, "detach") and hasattr(leaf, "dtype"):
        return _from_tensor(leaf)
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
        return _real(np.asarray(leaf), str(leaf.dtype))
    return plain_copy(leaf)


def outputs_of(tree: Any, name: str) -> Outputs:
    """Copies, so the subject may go on to change its buffers."""
    values = ((path, value_of(leaf)) for path, leaf in leaves(tree, name))
    return {
        path: Array(value.values.copy(), value.dtype) if isinstance(value, Array) else value
        for path, value in values
    }


def as_array(value: Any) -> Array | None:
    """None for what is not numbers."""
    if isinstance(value, Array):
        return value
    items = value if isinstance(value, list | tuple) else [value]
    if not items or not all(type(item) in _NUMBERS for item in items):
        return None
    values = np.array(value)
    return _real(values, str(values.dtype)) if values.dtype.kind in "biufc" else None


def common_dtype(arrays: Sequence[Array]) -> str:
    """That of the first that holds floats, if any does."""
    floats = (array.dtype for array in arrays if array.values.dtype.kind == "f")
    return next(floats, arrays[0].dtype if arrays else "int64")


def end_to_end(arrays: Sequence[Array]) -> Array:
    values = np.concatenate([array.values.ravel() for array in arrays] or [np.zeros(0, int)])
    return Array(values, common_dtype(arrays), tuple(array.values.shape for array in arrays))


def exact_text(value: Any) -> str:
    """Equal exactly when two values are, whatever order their sets and dicts were filled in."""
    match value:
        case Array():
            return value.exact_text()
        case dict():
            return (
                "{" + ", ".join(sorted(f"{exact_text(k)}: {exact_text(v)}" for k, v in value.items())) + "}"
            )
        case set() | frozenset():
            return "set(" + ", ".join(sorted(map(exact_text, value))) + ")"
        case list():
            return "[" + ", ".join(map(exact_text, value)) + "]"
        case tuple():
            return "(" + ", ".join(map(exact_text, value)) + ")"
    return repr(value)


def show(value: Any) -> str:
    """Short enough for one line."""
    text, half = "nothing" if value is None else repr(value), _MAX_SHOWN_LENGTH // 2
    return text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[:half]} ... {text[-half:]}"
