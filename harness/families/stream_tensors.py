"""Feeds a batch to a gate's function chunk by chunk, as its script says, and joins the outputs."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ...properties.kit.finding import Misdeclared, Raised
from ...properties.kit.outputs import leaves
from ...properties.masked.declaration import Declaration
from ...properties.masked.protocol import Answer, Batch
from ...properties.stream.scripts import Draft, Reorder, Script
from ...properties.trace import trace
from .masked_tensors import Leaves, TensorFunction

OFFERED = ("state", "mask", "position_ids", "device")

StateChange = Callable[[Any, Any], Any]
Tensors = dict[str, torch.Tensor]


class _Stream:
    """One stream, from its first chunk on."""

    def __init__(self, function: Callable[..., Any], mask: torch.Tensor, device: str) -> None:
        self._function, self._device = function, device
        self._wanted = [name for name in OFFERED if name in inspect.signature(function).parameters]
        self.mask = mask
        """The whole batch's. All padding lies in the first chunk."""
        self.state: Any = None
        self.tokens = 0

    def feed(self, inputs: Tensors, size: int) -> dict[str, Any]:
        trace.at_step(0)  # Each call has the whole time limit.
        self.tokens += size
        mask = torch.nn.functional.pad(self.mask, (0, self.tokens - self.mask.shape[1]), value=True)
        position_ids = (mask.cumsum(1) - 1).clamp(min=0)[:, -size:].contiguous()
        offered = {"state": self.state, "mask": mask, "position_ids": position_ids, "device": self._device}
        copies = {name: each.clone(memory_format=torch.contiguous_format) for name, each in inputs.items()}
        returned = self._function(**copies, **{name: offered[name] for name in self._wanted})
        if not isinstance(returned, tuple | list) or len(returned) != 2 or returned[1] is None:
            raise Misdeclared("returned no state. Return the chunk's outputs and the next state, as a pair")
        outputs, self.state = returned
        # The function may write its next chunk's outputs into the same memory.
        found = leaves(outputs, "result")
        return {
            name: torch.as_tensor(each).clone() if hasattr(each, "shape") else each for name, each in found
        }

    def change_state(self, name: str, change: StateChange | None, argument: object) -> None:
        assert change is not None
        self.state = change(self.state, argument)
        if self.state is None:
            raise Misdeclared(
                f"has a {name}= that returned None. Return the state, even if it changed in place"
            )


def _fits(output: Any, rows: int, size: int) -> bool:
    return isinstance(output, torch.Tensor) and output.shape[:2] == (rows, size)


def _active_part(output: Any, rows: list[int], is_active: torch.Tensor) -> Any:
    """Those rows, with 0 for padding. They are read back by the mask that the rows had at first."""
    if not _fits(output, *is_active.shape):
        return output
    chosen = output[rows]
    chosen[~is_active.to(chosen.device)] = 0
    return chosen


def _joined(outputs: list[Any], rows: int, sizes: list[int]) -> Any:
    """The chunks' outputs as one tensor. If one does not fit its chunk, a value with the wrong shape."""
    for output, size in zip(outputs, sizes, strict=True):
        if not _fits(output, rows, size) or output.shape[2:] != outputs[0].shape[2:]:
            return output[:, :0] if _fits(output, rows, sum(sizes)) else output
    return torch.cat(outputs, dim=1)


class StreamFunction(TensorFunction):
    def __init__(
        self,
        function: Callable[..., Any],
        declaration: Declaration,
        device: str,
        reorder: StateChange | None,
        rewind: StateChange | None,
    ) -> None:
        super().__init__(function, declaration, device)
        self._reorder, self._rewind = reorder, rewind
        self._wanted = ["mask"]

    def call(self, batch: Batch, *, seed: int = 0, rounding: int | None = None) -> Answer:
        if isinstance(batch.script, Script) and batch.script.earlier:
            try:
                super().call(batch.script.earlier._replace(precision=batch.precision), seed=seed)
            except Raised as raised:
                if raised.failed_check:
                    raise
                # The function may take no such stream. It is abandoned there, and must still leave nothing.
                trace.mark("an earlier stream that raised")
        return super().call(batch, seed=seed, rounding=rounding)

    def _chunk(self, inputs: Tensors, start: int, size: int) -> Tensors:
        declared = self.declaration.inputs
        return {
            n: each[:, start : start + size] if declared[n].per_token else each for n, each in inputs.items()
        }

    def _run(self, batch: Batch, arguments: dict[str, Any]) -> Leaves:
        mask, script = arguments.pop("mask"), batch.script
        stream, (rows, width) = _Stream(self._function, mask, self._device), mask.shape
        sizes = script.sizes(width) if isinstance(script, Script) else [width]
        if isinstance(script, Script) and script.reorder:
            chunks = self._feed_and_reorder(stream, arguments, sizes, script.reorder)
        else:
            chunks = self._feed(stream, arguments, sizes, batch)
        names = dict.fromkeys(name for chunk in chunks for name in chunk)
        joined = {name: _joined([chunk.get(name) for chunk in chunks], rows, sizes) for name in names}
        return Leaves({name: each for name, each in joined.items() if each is not None}, {}, [])

    def _feed(self, stream: _Stream, inputs: Tensors, sizes: list[int], batch: Batch) -> list[dict[str, Any]]:
        """The outputs of each chunk."""
        draft, chunks = batch.script.draft if isinstance(batch.script, Script) else None, []
        for number, size in enumerate(sizes):
            chunk = self._chunk(inputs, stream.tokens, size)
            if draft and number in draft.after:
                chunks.append(self._feed_with_a_draft(stream, chunk, size, draft, batch))
            else:
                chunks.append(stream.feed(chunk, size))
        return chunks

    def _feed_and_reorder(
        self, stream: _Stream, inputs: Tensors, sizes: list[int], reorder: Reorder
    ) -> list[dict[str, Any]]:
        """The outputs of each chunk, in the order that the rows have in the end."""
        mask, declared, chunks = stream.mask, self.declaration.inputs, []
        in_the_end, unmoved = reorder.sources(range(len(sizes))), list(range(len(mask)))
        for number, size in enumerate(sizes):
            so_far, to_come = reorder.sources(range(number)), reorder.sources(range(number, len(sizes)))
            # A row's padding, and its inputs of the whole row, go with its state.
            origins, speakers = (in_the_end, to_come) if reorder.from_the_start else (so_far, unmoved)
            start, stream.mask = stream.tokens, mask[origins]
            chunk = {
                name: each[speakers if declared[name].per_token else origins]
                for name, each in self._chunk(inputs, start, size).items()
            }
            outputs, is_active = stream.feed(chunk, size), mask[in_the_end, start : start + size]
            rows = unmoved if reorder.from_the_start else to_come
            chunks.append({name: _active_part(each, rows, is_active) for name, each in outputs.items()})
            if number in reorder.orders and not reorder.from_the_start:
                order = torch.tensor(reorder.orders[number], device=self._device)
                stream.change_state("reorder", self._reorder, order)
        return chunks

    def _feed_with_a_draft(
        self, stream: _Stream, chunk: Tensors, size: int, draft: Draft, batch: Batch
    ) -> dict[str, Any]:
        """The outputs of the chunk itself."""
        assert isinstance(draft.batch.script, Script)
        rows, count = draft.batch.grid.shape
        drafted = self._inputs(draft.batch._replace(precision=batch.precision))
        both = {
            name: torch.cat([each, drafted[name]], dim=1) if self.declaration.inputs[name].per_token else each
            for name, each in chunk.items()
        }
        first, *later = draft.batch.script.sizes(count)
        sizes = [size + first, *later] if draft.joined else [size, first, *later]
        start = stream.tokens
        outputs, *_ = [stream.feed(self._chunk(both, stream.tokens - start, each), each) for each in sizes]
        stream.change_state("rewind", self._rewind, count)
        stream.tokens -= count
        return {
            name: each[:, :size] if _fits(each, rows, sizes[0]) else each for name, each in outputs.items()
        }
