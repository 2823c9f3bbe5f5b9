"""Many phrase lists in one store, scored a batch at a time."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from . import records, snapshot, torch_backend
from .arguments import (
    MAX_MODELS,
    MAX_VOCAB_SIZE,
    check_logits,
    finite_real,
    index_vector,
    integer,
    token_matrix,
)
from .arrays import TorchOps
from .automaton import Automaton
from .capacity import INITIAL, Capacity
from .chains import find_slots
from .nemo_models import nemo_eos_rule, read_nemo_model
from .store import Layout, Store
from .tree import BoostingTree


class BiasingArena(nn.Module):
    """Scores a batch in which every row may use a different model, while models come and go.

    A row is *dead* if its id is not live (-1 by convention) or its state is outside its model. A dead row
    scores +0.0, moves to state -1, and keeps its logits. A call that raises has changed nothing.

    Args:
        vocab_size: the number of tokens, V.
        reallocation_callback_fn: called once after each change of a buffer's address, which is when CUDA
            graphs that use the arena must be captured again.
        use_triton: None runs the Triton kernels on a CUDA device if Triton is installed; False never does.
        max_bytes: a bound on `nbytes`.

    Example:
        >>> arena = BiasingArena(vocab_size=5)
        >>> model_id = arena.add_model(BoostingTree.from_token_ids([[1, 2]], vocab_size=5))
        >>> arena.advance(arena.get_init_states(2), torch.tensor([model_id, -1]))[0].tolist()
        [[0.0, 1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        vocab_size: int,
        reallocation_callback_fn: Callable[[], object] | None = None,
        use_triton: bool | None = None,
        *,
        max_bytes: int | None = None,
    ) -> None:
        super().__init__()
        self._vocab_size = integer("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE)
        if reallocation_callback_fn is not None and not callable(reallocation_callback_fn):
            raise TypeError(f"reallocation_callback_fn must be callable, got {reallocation_callback_fn!r}")
        if use_triton is not None and not isinstance(use_triton, bool):
            raise TypeError(f"use_triton must be True, False or None, got {use_triton!r}")
        if use_triton and not _has_triton():
            raise ValueError("use_triton is True, but the triton package is not installed")
        if max_bytes is not None:
            max_bytes = integer("max_bytes", max_bytes, INITIAL.nbytes, sys.maxsize)
        self.use_triton = use_triton
        self.reallocation_callbacks = [] if reallocation_callback_fn is None else [reallocation_callback_fn]
        self._store = Store(max_bytes)

    @property
    def vocab_size(self) -> int:
        return self._vocab_size

    @property
    def device(self) -> torch.device:
        return self._store.slots.device

    @property
    def nbytes(self) -> int:
        """The size of the arena's buffers, spare room included."""
        return self._store.capacity.nbytes

    @property
    def backend(self) -> Literal["torch", "triton"]:
        """What the next call runs."""
        return "torch" if self._backend_for(self._store.slots) is torch_backend else "triton"

    def compatible_with_cuda_graphs(self) -> bool:
        """Whether `advance`, `boost_` and `step` can be captured, once the arena is on a CUDA device."""
        return _has_triton() if self.use_triton is None else self.use_triton

    def has_models(self) -> bool:
        return self._store.account.live_models > 0

    def layout(self) -> Layout:
        """Where each model lies, read back from the device."""
        return self._store.layout()

    def add_model(self, model: BoostingTree | nn.Module, alpha: float = 1.0) -> int:
        """Copy in a tree, or a NeMo tree or n-gram LM, with its scores scaled by `alpha`.

        Returns the model's id, which is the lowest that is free. Raises `ArenaFullError` past `max_bytes`.
        """
        alpha = finite_real("alpha", alpha)
        automaton = self._automaton_of(model)
        with self._reporting_moves():
            model_id = self._store.add(automaton, alpha)
        return model_id

    def remove_model(self, model_id: int | Tensor) -> None:
        """Free a live model's id and space. Its rows are dead until the id is issued again."""
        self._store.remove(integer("model_id", model_id, 0, MAX_MODELS - 1))

    def reserve(self, models: int | None = None, states: int | None = None, arcs: int | None = None) -> None:
        """Make room for these totals. While the live models stay within them, no address changes."""
        totals = zip(Capacity._fields, (models, states, arcs), strict=True)
        capacity = Capacity(*(0 if n is None else integer(name, n, 0, sys.maxsize) for name, n in totals))
        with self._reporting_moves():
            self._store.reserve(capacity)

    def compact(self) -> None:
        """Close the holes that removals left. `add_model` does so itself when it needs the room."""
        self._store.compact()

    def get_init_states(self, batch_size: int, bos: bool = True) -> Tensor:
        """[B] int64 start states: 0, except that with `bos` an n-gram LM starts after its `<s>`."""
        batch_size = integer("batch_size", batch_size, 0, sys.maxsize)
        start = self._store.bos
        return start.repeat(batch_size) if bos else start.new_zeros(batch_size)

    def get_alphas(self, model_ids: Tensor) -> Tensor:
        """[B] float32: the alpha of each of the [B] ids, or +0.0 where it is not live."""
        model_ids = index_vector("model_ids", model_ids, self.device)
        slots = find_slots(TorchOps(self.device), self._store.slots, model_ids)
        return slots.view(torch.float32)[:, records.ALPHA].contiguous()

    def advance(self, states: Tensor, model_ids: Tensor, eos_id: int | None = None) -> tuple[Tensor, Tensor]:
        """Score every token for [B] `states` and `model_ids`.

        Returns [B, V] float32 scores, alpha applied, and [B, V] int64 next states. Column `eos_id`, if
        given, follows the model's rule for the end of a text.
        """
        tables, states, model_ids = self._batch(states, model_ids)
        eos_id = self._eos(eos_id)
        if not states.shape[0]:
            shape = (0, self._vocab_size)
            return states.new_empty(shape, dtype=torch.float32), states.new_empty(shape)
        return self._backend_for(states).advance(tables, self._vocab_size, states, model_ids, eos_id)

    def boost_(self, logits: Tensor, states: Tensor, model_ids: Tensor, eos_id: int | None = None) -> Tensor:
        """Add `advance`'s scores to [B, V or more] `logits` in place, and return `logits`.

        Half-precision logits are added to in float32 and rounded once. Columns from V on are left alone.
        """
        tables, states, model_ids = self._batch(states, model_ids)
        check_logits(logits, states.device, states.shape[0], self._vocab_size)
        eos_id = self._eos(eos_id)
        if states.shape[0]:
            self._backend_for(states).boost_(tables, self._vocab_size, logits, states, model_ids, eos_id)
        return logits

    def step(self, states: Tensor, tokens: Tensor, model_ids: Tensor) -> Tensor:
        """[B] int64: each row's state after its [B] token, or after its [B, T] tokens from left to right.

        A token outside [0, V), such as a blank or padding, is skipped.
        """
        tables, states, model_ids = self._batch(states, model_ids)
        tokens = token_matrix(tokens, states.device, states.shape[0])
        if not states.shape[0]:
            return states.new_empty(0)
        return self._backend_for(states).step(tables, self._vocab_size, states, tokens, model_ids)

    def extra_repr(self) -> str:
        return f"vocab_size={self.vocab_size}, models={self._store.account.live_models}, nbytes={self.nbytes}"

    def _batch(self, states: Tensor, model_ids: Tensor) -> tuple[records.Tables, Tensor, Tensor]:
        store: Any = self._modules["_store"]  # Module.__getattr__ is slow enough to show in an eager call.
        tables = store.tables
        device = tables.slots.device
        states = index_vector("states", states, device)
        return tables, states, index_vector("model_ids", model_ids, device, states.shape[0])

    def _eos(self, eos_id: int | None) -> int | None:
        return None if eos_id is None else integer("eos_id", eos_id, 0, self._vocab_size - 1)

    def _backend_for(self, tensor: Tensor) -> Any:
        if tensor.is_cuda:
            return _triton_backend() if self.compatible_with_cuda_graphs() else torch_backend
        if self.use_triton and tensor.is_cpu and _triton_backend().INTERPRETED:
            return _triton_backend()
        return torch_backend

    def _automaton_of(self, model: Any) -> Automaton:
        is_ours = isinstance(model, BoostingTree)
        eos_rule = None if is_ours else nemo_eos_rule(model)
        if not is_ours and eos_rule is None:
            raise TypeError(
                f"model must be a BoostingTree, or a NeMo tree or n-gram LM, got {type(model).__name__}"
            )
        if model.vocab_size != self._vocab_size:
            raise ValueError(f"model has vocab_size {model.vocab_size}, but the arena has {self._vocab_size}")
        return model._automaton if eos_rule is None else read_nemo_model(model, eos_rule)

    @contextmanager
    def _reporting_moves(self) -> Iterator[None]:
        store = self._store
        addresses = store.addresses()
        try:
            yield
        finally:
            if store.addresses() != addresses:
                for callback in self.reallocation_callbacks:
                    callback()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # No graph can have captured a CPU address. NeMo moves the arena in the middle of setting up its
        # graphs, and would crash if they were reset then.
        with nullcontext() if self.device.type == "cpu" else self._reporting_moves():
            return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update(
            {prefix + key: value for key, value in snapshot.save(self._store, self._vocab_size).items()}
        )

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        entries = {
            key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)
        }
        if prefix and not entries:  # A parent module's checkpoint from before it had an arena.
            missing_keys.extend(prefix + key for key in snapshot.KEYS)
            return
        residents = snapshot.load(entries, self._vocab_size)
        with self._reporting_moves():
            self._store.replace(residents)


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def _triton_backend() -> Any:
    """Imported at first use: Triton is optional, slow to load, and reads TRITON_INTERPRET as it loads."""
    return importlib.import_module(".triton_backend", __package__)
