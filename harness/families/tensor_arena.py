"""Meets the `Arena` protocol for any object with NeMo's or `BiasingArena`'s tensor interface."""

import gc
import io
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...properties import Batch, Layout, Slot, Table, Violation
from ...reference import Extent

_INTEGERS = {8: torch.int8, 16: torch.int16, 32: torch.int32, 64: torch.int64}
_GUARD_COLUMNS = 2
_GUARD_LOGIT = 7.0


def _rows(tensor: torch.Tensor, code: str) -> list[array]:
    dtype = torch.float32 if code == "f" else torch.int64
    if tensor.ndim != 2 or tensor.dtype.is_floating_point != dtype.is_floating_point:
        raise Violation(
            "an output", expected=f"[B, V] {dtype}", actual=f"{list(tensor.shape)} {tensor.dtype}"
        )
    return [array(code, row.tobytes()) for row in tensor.detach().to("cpu", dtype).numpy()]


def _table(scores: torch.Tensor, next_states: torch.Tensor) -> Table:
    return Table(_rows(scores, "f"), _rows(next_states, "q"))


class TensorArena:
    """Override what your arena spells differently. Only the features that you list are used."""

    def __init__(self, arena: Any, device: str = "cpu") -> None:
        self.arena = arena
        self.device = device

    def add(self, tree: Any, alpha: Any) -> int:
        return int(self.arena.add_model(tree, alpha=alpha))

    def remove(self, model_id: int, *, as_tensor: bool = False) -> None:
        self.arena.remove_model(torch.tensor(model_id) if as_tensor else model_id)

    def has_models(self) -> bool:
        return bool(self.arena.has_models())

    def root_state(self) -> int:
        return int(self.arena.get_init_states(1)[0])

    def advance(self, batch: Batch) -> Table:
        return _table(*self.arena.advance(*self._inputs(batch), eos_id=batch.eos_id))

    def advance_twin(self, batch: Batch) -> Table:
        self.arena.use_triton = not self.arena.use_triton
        try:
            return self.advance(batch)
        finally:
            self.arena.use_triton = not self.arena.use_triton

    def compact(self) -> None:
        self.arena.compact()

    def reserve(self, models: int, states: int, arcs: int) -> None:
        self.arena.reserve(models=models, states=states, arcs=arcs)

    def layout(self) -> Layout:
        layout = self.arena.layout()
        slots = [
            Slot(s.live, s.alpha, Extent(s.state_offset, s.state_count, s.arc_offset, s.arc_count))
            for s in layout.slots
        ]
        return Layout(slots, layout.state_capacity, layout.arc_capacity)

    def addresses(self) -> Sequence[int]:
        return [tensor.data_ptr() for tensor in (*self.arena.parameters(), *self.arena.buffers())]

    def load_from(self, saved: "TensorArena") -> None:
        file = io.BytesIO()
        torch.save(saved.arena.state_dict(), file)
        file.seek(0)
        self.arena.load_state_dict(torch.load(file, weights_only=True))

    def boost(self, logits: Sequence[Sequence[float]], batch: Batch, dtype: str) -> Sequence[Sequence[float]]:
        """The logits lie inside a larger buffer, so that a stray write shows."""
        values = torch.stack([torch.frombuffer(array("f", row), dtype=torch.float32) for row in logits])
        stride = batch.form.strides[3]
        shape = (len(logits) + 2, values.shape[1] * stride + 2 * _GUARD_COLUMNS)
        buffer = torch.full(shape, _GUARD_LOGIT, dtype=getattr(torch, dtype), device=self.device)
        view = buffer[1:-1, _GUARD_COLUMNS:-_GUARD_COLUMNS:stride].copy_(values)
        self.arena.boost_(view, *self._inputs(batch), eos_id=batch.eos_id)
        boosted = _rows(view, "f")
        view.fill_(_GUARD_LOGIT)
        if strays := int((buffer != _GUARD_LOGIT).sum()):
            raise Violation("elements that boost_ wrote outside the logits", expected="0", actual=str(strays))
        return boosted

    def step(self, tokens: Sequence[int], batch: Batch) -> Sequence[int]:
        states, model_ids = self._inputs(batch)
        return self.arena.step(states, self._vector(tokens, batch, 2, filler=0), model_ids).tolist()

    def step_texts(self, texts: Sequence[Sequence[int]], batch: Batch) -> Sequence[int]:
        states, model_ids = self._inputs(batch)
        tokens = self._vector([token for text in texts for token in text], batch, 2, filler=0)
        return self.arena.step(states, tokens.view(len(texts), -1), model_ids).tolist()

    def alphas(self, model_ids: Sequence[int]) -> Sequence[float]:
        return self.arena.get_alphas(torch.tensor(model_ids, device=self.device)).tolist()

    def capture(self, batch_size: int, eos_id: int | None) -> Callable[[Batch], Table]:
        inputs = self._inputs(Batch([0] * batch_size, [-1] * batch_size))
        self.arena.advance(*inputs, eos_id=eos_id)  # A kernel cannot be compiled during capture.
        gc.collect()  # An older graph that was freed during the capture would invalidate it.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outputs = self.arena.advance(*inputs, eos_id=eos_id)

        def replay(batch: Batch) -> Table:
            for captured, given in zip(inputs, self._inputs(batch), strict=True):
                captured[: len(given)] = given
            graph.replay()
            return _table(*outputs)

        return replay

    def _inputs(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        states = self._vector(batch.states, batch, 0, filler=0)
        model_ids = self._vector(batch.model_ids, batch, 1, filler=-1)
        return states, model_ids

    def _vector(self, values: Sequence[int], batch: Batch, which: int, *, filler: int) -> torch.Tensor:
        """In the batch's form, or wider if need be. Code that ignores the stride reads `filler`."""
        # In two's complement, -128 takes as many bits as 127.
        largest = max((value if value >= 0 else -value - 1 for value in values), default=0)
        needed = largest.bit_length() + 1
        bits = next(bits for bits in _INTEGERS if bits >= max(needed, batch.form.bits[which]))
        stride = batch.form.strides[which]
        spread = [filler] * (len(values) * stride)
        spread[::stride] = values
        return torch.tensor(spread, dtype=_INTEGERS[bits], device=self.device)[::stride]


def kernel_features(backend: str) -> frozenset[str]:
    """What a `TensorArena` with a `use_triton` switch gains on each backend."""
    return frozenset({"interpreter": ("twin",), "cuda": ("twin", "graphs")}.get(backend, ()))
