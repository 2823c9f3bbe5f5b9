"""Declares the ways in which a model is run, each with the fewest laws that answer its question."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from glob import escape
from typing import TYPE_CHECKING, Any

import torch

from ....properties import PerRow, PerToken
from ...core.errors import CannotRun, Unsupported
from . import batched, cached
from .model import FIRST_ID, KINDS, LAST_ID, Built, refusing_aloud
from .names import LEAKS_BY_POSITIONS, WAYS

if TYPE_CHECKING:
    from ..gate import Gate

DEFAULT_MAX_TOKENS = 34
_RTOL = 1e-4
_IDS = PerToken(FIRST_ID, LAST_ID, dtype=int, pad=0)
_SOURCE_TOKENS = 6
_NOT_FOR_A_MODEL = ("values-inert", "idle-row-inert", "row-order-free")
# What these would show, the other laws of a cache and the other ways show too.
_NOT_FOR_A_CACHE = ("row-alone", "future-inert", "fresh-start")


class _Ways:
    def __init__(
        self,
        gate: "Gate",
        name: str,
        built: Built,
        max_tokens: int,
        device: str,
        not_offered: Mapping[str, str],
    ) -> None:
        self._reasons = dict(not_offered)
        if "packed" in not_offered:
            self._reasons["positions"] = not_offered["packed"]
        self._gate, self._name, self._built, self._device = gate, name, built, device
        self._options: dict[str, Any] = {"max_tokens": max_tokens, "rtol": _RTOL}

    def _bound(self, way: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """With the model as its first argument."""

        def call(*arguments: Any, **named: Any) -> Any:
            model = self._built()
            if way in self._reasons:
                raise Unsupported(self._reasons[way])
            if self._device == "cuda" and not model.like.is_cuda:
                _move_to_cuda(model.module)
            with refusing_aloud():
                return function(model, *arguments, **named)

        signature = inspect.signature(function)
        vars(call)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
        return call

    def masked(self, way: str, function: Callable[..., Any], output: str = "token", **options: Any) -> None:
        inputs = options.pop("inputs", {"ids": _IDS})
        options = {"also": "row-alone", "skip": _NOT_FOR_A_MODEL, "exact": False, **self._options, **options}
        self._gate.masked(inputs, output=output, name=f"{self._name}.{way}", **options)(
            self._bound(way, function)
        )

    def packed(self) -> None:
        self.masked("packed", batched.packed, layout="packed")
        skip = (*_NOT_FOR_A_MODEL, "row-alone")
        self.masked("positions", batched.packed_by_positions, layout="packed", also=(), skip=skip)
        self._gate.known(
            "masked.neighbours-inert", LEAKS_BY_POSITIONS, target=f"{escape(self._name)}.positions"
        )

    def cached(self, function: Callable[..., Any], **others: PerRow) -> None:
        changes = {
            "reorder": self._bound("cached", cached.reorder),
            "rewind": self._bound("cached", cached.rewind),
        }
        options = {"name": f"{self._name}.cached", "skip": _NOT_FOR_A_CACHE, **changes, **self._options}
        self._gate.stream({"ids": _IDS, **others}, **options)(self._bound("cached", function))

    def generate(self, layout: str) -> None:
        self.masked(
            "generate", batched.generate, "row", layout=layout, skip=(*_NOT_FOR_A_MODEL, "padding-inert")
        )

    def not_offered(self, reason: str, *ways: str) -> None:
        def refuse(model: object, ids: object, mask: object) -> None:
            raise Unsupported(reason)

        for way in ways:
            self.masked(way, refuse, skip=(*_NOT_FOR_A_MODEL, "padding-inert"))


def _move_to_cuda(module: torch.nn.Module) -> None:
    """Only in the process that runs cases, since CUDA does not survive a fork."""
    if not torch.cuda.is_available():
        raise CannotRun("there is no CUDA device")
    try:
        module.cuda()
    except torch.OutOfMemoryError:
        raise CannotRun("the model does not fit into the GPU's memory. Try -n 1") from None


def declare(
    gate: "Gate",
    build: Callable[[], Any],
    name: str,
    kind: str | None,
    max_tokens: int | None,
    device: str,
    not_offered: Mapping[str, str],
) -> None:
    if kind not in (None, *KINDS):
        raise CannotRun(f"kind= takes {', '.join(map(repr, KINDS))}, not {kind!r}")
    if device not in ("cpu", "cuda"):
        raise CannotRun(f'device= takes "cpu" or "cuda", not {device!r}')
    if not isinstance(not_offered, Mapping) or not_offered.keys() - WAYS:
        raise CannotRun(f"not_offered= takes a dict with a reason for some of {', '.join(WAYS)}")
    built, first = Built(build, name, kind), len(gate.targets)
    ways = _Ways(gate, name, built, max_tokens or DEFAULT_MAX_TOKENS, device, not_offered)
    gate.preload(built, target=f"{escape(name)}.*")
    match kind or built().kind:
        case "decoder":
            ways.masked("right", batched.right)
            ways.masked("left", batched.left, layout="left")
            ways.packed()
            ways.cached(cached.decoder)
            ways.generate("left")
        case "encoder":
            ways.masked("right", batched.right)
            ways.not_offered("an encoder is padded on the right", "left")
            ways.packed()
            ways.not_offered("an encoder does not generate", "cached", "generate")
        case "encoder-decoder":
            inputs = {"ids": _IDS, "target": replace(_IDS, axis="target")}
            ways.masked("right", batched.right_with_a_target, "target", inputs=inputs)
            ways.not_offered("an encoder-decoder is padded on the right", "left", "packed")
            ways.cached(
                cached.encoder_decoder, source=PerRow(FIRST_ID, LAST_ID, dtype=int, shape=(_SOURCE_TOKENS,))
            )
            ways.generate("right")
        case _:
            ways.masked("right", batched.right_of_speech, "row")
            ways.not_offered("a speech encoder is padded on the right", "left", "packed")
            ways.not_offered("a speech encoder does not generate", "cached", "generate")
    if device == "cuda":
        gate.targets[first:] = [replace(target, backends=("cuda",)) for target in gate.targets[first:]]
