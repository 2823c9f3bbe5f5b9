"""Turns a masked batch into tensors, calls a gate's function, and turns its result into outputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from ...properties.kit.finding import Misdeclared, NothingToCheck, Raised
from ...properties.kit.inputs import Input
from ...properties.kit.outputs import Array, as_array, end_to_end, exact_text, leaves, value_of
from ...properties.kit.recording import Recording
from ...properties.masked.declaration import Declaration, gradient_name
from ...properties.masked.offers import offers
from ...properties.masked.protocol import Answer, Batch, Gather, RowList
from ...properties.trace import trace
from ..core.engine.inside.seeding import seed_generators
from .calling import Calls
from .masked_parameters import given_to
from .ranks import Ranks
from .recording import Recorder
from .rounding import OtherRounding, RandomDraws, generator_state


def _tensor(given: Gather, dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    windows = torch.from_numpy(given.table).to(device, dtype).unfold(0, math.prod(given.shape), 1)
    gathered = windows[torch.from_numpy(given.starts.reshape(-1)).to(device)]
    return gathered.view((*given.starts.shape, *given.shape))


def _dtype(declared: Input, batch: Batch) -> torch.dtype:
    return {int: torch.int64, float: getattr(torch, batch.precision)}.get(declared.dtype, declared.dtype)


def _entry(entry: Any) -> Array | None:
    """One row's entry in a list of rows, with its leaves set end to end. A text counts as its characters."""
    if entry is None:
        return None
    values = (value_of(leaf) for _, leaf in leaves(entry, ""))
    arrays = [as_array(each) or Array(np.array([*map(ord, exact_text(each))]), "int64") for each in values]
    return arrays[0] if len(arrays) == 1 else end_to_end(arrays)


class Leaves(NamedTuple):
    """The leaves of a result. `lists` and `left_out` are as in an `Answer`."""

    declared: dict[str, Any]
    lists: dict[str, int]
    left_out: list[str]


class TensorFunction:
    def __init__(self, function: Callable[..., Any], declaration: Declaration, device: str) -> None:
        self.declaration = declaration
        self.is_a_row_list: dict[str, bool] = {}
        self._function, self._device, self._calls = function, device, Calls()
        self._wanted, self._offers = given_to(function, declaration), offers(declaration)
        self._ranks = Ranks(self._work_as_a_rank) if declaration.ranks else None

    def call(self, batch: Batch, *, seed: int = 0, rounding: int | None = None) -> Answer:
        return self._call(
            batch, seed, lambda masks: nullcontext() if rounding is None else OtherRounding(rounding, masks)
        )

    def call_on_ranks(
        self, batches: Sequence[Batch], *, seed: int = 0, rounding: int | None = None
    ) -> list[Answer]:
        return self._on_ranks("call", batches, seed=seed, rounding=rounding)

    def record(self, batches: Sequence[Batch], *, on_ranks: bool) -> list[Recording]:
        return self._on_ranks("_record", batches) if on_ranks else list(map(self._record, batches))

    def _record(self, batch: Batch) -> Recording:
        recorder = Recorder()
        self._call(batch, 0, lambda masks: recorder, recorder.keep_outputs)
        return recorder.recording

    def _on_ranks(self, method: str, batches: Sequence[Batch], **options: object) -> list[Any]:
        assert self._ranks is not None
        if self._device == "cuda":
            raise NothingToCheck("ranks run on the CPU, so a kernel runs on them in the interpreter")
        return self._ranks.run([(method, batch, options, self.is_a_row_list) for batch in batches])

    def _work_as_a_rank(self, task: tuple[str, Batch, dict[str, object], dict[str, bool]]) -> object:
        method, batch, options, self.is_a_row_list = task
        return getattr(self, method)(batch, **options)

    def random_draws(self, batch: Batch) -> list[object]:
        seed_generators()
        unmoved, watch = generator_state(self._device), RandomDraws(self._device)
        with suppress(Raised):
            self.call(batch)
            if generator_state(self._device) != unmoved:
                self._call(batch, 0, lambda masks: watch)
        return watch.draws

    def _inputs(self, batch: Batch) -> dict[str, torch.Tensor]:
        declared = self.declaration.inputs
        return {
            name: _tensor(given, _dtype(declared[name], batch), self._device)
            for name, given in batch.inputs.items()
        }

    def _offered(self, name: str, batch: Batch) -> object:
        if name not in self._offers:
            others = {
                "total": batch.total,
                "device": self._device,
                "micro_batch_size": batch.micro_batch_size,
            }
            return others[name]
        value = self._offers[name](batch.frame)
        return value if isinstance(value, int) else torch.from_numpy(np.array(value)).to(self._device)

    def _call(
        self,
        batch: Batch,
        seed: int,
        watching: Callable[[list[torch.Tensor]], AbstractContextManager[Any]],
        show_tensors: Callable[[dict[str, Any]], None] = lambda outputs: None,
    ) -> Answer:
        inputs = self._inputs(batch)
        sources = {name: inputs[name].requires_grad_() for name in self.declaration.grad}
        offered = {name: self._offered(name, batch) for name in self._wanted}
        # The function gets copies, since a leaf could not be changed in place as a model's output can.
        arguments = inputs | {name: source.clone() for name, source in sources.items()}
        for name in self.declaration.left_to_defaults:
            trace.mark(f"not compared: other values of {name}, since it has a default")
        seed_generators(seed)
        watch = watching([value for value in offered.values() if isinstance(value, torch.Tensor)])
        with self._calls.to_the_target(), watch:
            found, lists, left_out = self._run(batch, arguments | offered)
        if self.declaration.ranks and not torch.distributed.is_initialized():
            raise Misdeclared(
                "destroyed its process group, which serves every call. Leave that out of the gate"
            )
        outputs = {name: self._output(name, leaf) for name, leaf in found.items()}
        # Given weights, `backward` imports sympy, which takes longer than most laws.
        sums = list(self._weighted_sums(batch, found)) if sources else []
        if sums:
            with self._calls.to_the_target(runs_its_graph=True), watch:
                torch.autograd.backward(sums)
        show_tensors(found | {gradient_name(name): each.grad for name, each in sources.items()})
        gradients = {name: value_of(each.grad) for name, each in sources.items() if each.grad is not None}
        return Answer(outputs, gradients, lists, left_out)

    def _run(self, batch: Batch, arguments: dict[str, Any]) -> Leaves:
        kind_of, lists = self.declaration.kind_of, dict[str, int]()

        def is_whole(name: str, tree: Any) -> bool:
            if isinstance(tree, list | tuple) and kind_of(name) == "row":
                lists[name] = len(tree)
            return name in lists and self.is_a_row_list.get(name, False)

        found = dict(leaves(self._function(**arguments), "result", is_whole))
        left_out = [name for name in found if not kind_of(name)]
        return Leaves({name: leaf for name, leaf in found.items() if kind_of(name)}, lists, left_out)

    def _holds_rows(self, name: str, leaf: Any) -> bool:
        return self.is_a_row_list.get(name, False) and isinstance(leaf, list | tuple)

    def _output(self, name: str, leaf: Any) -> Any:
        try:
            return RowList(map(_entry, leaf)) if self._holds_rows(name, leaf) else value_of(leaf)
        except TypeError as error:
            raise Misdeclared(
                f"gave {error} as its {name}. Return only tensors, or a tuple or dict of them"
            ) from None

    def _weighted_sums(self, batch: Batch, found: dict[str, Any]) -> Iterator[torch.Tensor]:
        """Of the outputs that send a gradient back. What is ignored gets exactly 0."""
        for index, (name, leaf) in enumerate(found.items()):
            # Two outputs that cancel must not hide each other's gradient.
            scale = 1 + index % 7
            tensors = [(None, leaf)]
            if self._holds_rows(name, leaf):
                entries = enumerate(leaf[: len(batch.grid.rows)])
                tensors = [(line, each) for line, entry in entries for _, each in leaves(entry, "")]
            for line, tensor in tensors:
                if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
                    end = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
                    if given := batch.weigh(self.declaration.kind_of(name), tuple(end.shape), line):
                        weights = _tensor(given._replace(table=scale * given.table), end.dtype, end.device)
                        yield (end * weights).sum()
