"""The forwards of one wave, such that ranks which share a model call it alike and in the same order."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from itertools import product
from typing import Any

import torch

from ..planner import PackedGroup, Plan
from ..planner.ranks import greatest
from .checkpoints import Checkpoint
from .decoder import Labels
from .graphs import Forward, join, join_in_turn, watch
from .outputs import Output

# Set while `run_waves` calls a function of the user's, which hides any PackedModel inside it from the loop.
hidden_from_loop: ContextVar[bool] = ContextVar("hidden_from_loop", default=False)

Slot = tuple[bool, str | None]  # gradients enabled, checkpoint
Work = dict[Slot, list[tuple[PackedGroup, Labels]]]


class Schedule:
    """Checks the plans and agrees with the other ranks. Call `run_round` for each plan, and then `finish`.

    Round i is every rank's plan i. A rank with fewer forwards in a slot than another makes up the number
    with idle ones. in_loop: `run_waves` is in charge, so DistributedDataParallel needs none of those.
    """

    def __init__(
        self, checkpoints: Mapping[str | None, Checkpoint], plans: Sequence[Plan], *, in_loop: bool
    ) -> None:
        self._checkpoints = checkpoints
        self._in_loop = in_loop
        self._decoders = list(dict.fromkeys(checkpoint.decoder for checkpoint in checkpoints.values()))
        self._in_step = [
            each for each in self._decoders if each.wrapped.sharded or (each.wrapped.groups and not in_loop)
        ]
        groups = list(dict.fromkeys(group for each in self._in_step for group in each.wrapped.groups))
        # Work without gradients goes first, so that its peak does not sit on top of the graphs.
        names = [None, *sorted(name for name in checkpoints if name is not None)]
        self._slots: list[Slot] = list(product((False, True), names))
        self._work: list[Work] = []
        self._outputs: dict[int, Output] = {}
        self._unjoined: list[tuple[tuple[int, ...], Forward, bool]] = []  # the last: whether it is sharded
        self._round = 0

        *changed, rounds = greatest(groups, len(self._decoders) + 1, lambda: self._survey(plans))
        size = rounds * len(self._slots) + 1
        *counts, some_rank_idle = greatest(groups, size, lambda: self._read(plans, changed, rounds))
        width = len(self._slots)
        self._counts = [dict(zip(self._slots, counts[i * width :], strict=False)) for i in range(rounds)]
        if some_rank_idle and not in_loop and self._has_shared_backward(self._counts[0]):
            raise ValueError(
                "some ranks have work with gradients and others have none, so not all would run the backward "
                "that the model's wrapper needs: use run_waves"
            )

    def _survey(self, plans: Sequence[Plan]) -> list[int]:
        for plan in plans:
            if not isinstance(plan, Plan):
                raise ValueError(f"expected a Plan from Planner.plan, got {type(plan).__name__}")
            planned_shape, _ = plan._topology
            if planned_shape.share_prefixes and not self._decoders[0].share_prefixes:
                raise ValueError(
                    "the plan was priced with shared prefixes, but this PackedModel has "
                    "share_prefixes=False and would take more memory: use Planner(packed.shape)"
                )
        if self._in_step and hidden_from_loop.get():
            raise ValueError(
                "this PackedModel is shared by ranks, so run_waves must keep its forwards in step: pass it "
                "as `forward` itself, not inside a function"
            )
        for decoder in self._decoders:
            decoder.check_set_up()
        return [*(decoder.changed() for decoder in self._decoders), len(plans)]

    def _read(self, plans: Sequence[Plan], changed: list[int], rounds: int) -> list[int]:
        """How many forwards this rank has in each slot of each round, and whether it has no backward."""
        for decoder, again in zip(self._decoders, changed, strict=True):
            if again:
                decoder.try_out()
        self._work = [{slot: [] for slot in self._slots} for _ in range(rounds)]
        for plan, work in zip(plans, self._work, strict=False):
            self._outputs.update(dict.fromkeys(plan.request_indices, Output()))
            for group in plan.groups:
                checkpoint = self._checkpoint(group)
                parts = checkpoint.decoder.lengths.divide(group)
                work[group.grad_enabled, group.checkpoint] = [
                    (part, checkpoint.check(part)) for part in parts
                ]
        counts = [len(work[slot]) for work in self._work for slot in self._slots]
        return [*counts, not self._has_shared_backward(dict(zip(self._slots, counts, strict=False)))]

    def _checkpoint(self, group: PackedGroup) -> Checkpoint:
        if group.checkpoint not in self._checkpoints:
            known = sorted(name for name in self._checkpoints if name is not None)
            raise ValueError(
                f"request {group.request_indices[0]}: checkpoint {group.checkpoint!r} is not among {known}"
            )
        return self._checkpoints[group.checkpoint]

    def _has_shared_backward(self, counts: dict[Slot, int]) -> bool:
        return any(
            counts[True, name] and checkpoint.decoder in self._in_step and checkpoint.trains()
            for name, checkpoint in self._checkpoints.items()
        )

    def run_round(self) -> None:
        work, counts = self._work[self._round], self._counts[self._round]
        self._round += 1
        for (grad_enabled, name), parts in work.items():
            checkpoint = self._checkpoints[name]
            forwards = [(group.request_indices, checkpoint.run(group, labels)) for group, labels in parts]
            if checkpoint.decoder in self._in_step:
                missing = counts[grad_enabled, name] - len(parts)
                forwards += [((), checkpoint.run_idle(grad_enabled)) for _ in range(missing)]
            for indices, forward in forwards:
                if forward.receipt is None:
                    self._outputs.update(zip(indices, forward.outputs, strict=True))
                else:
                    self._unjoined.append((indices, forward, checkpoint.decoder.wrapped.sharded))

    @torch.enable_grad()
    def finish(
        self,
        notify: Callable[[], None] = lambda: None,
        around: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> tuple[dict[int, Output], torch.Tensor | None]:
        """Run the rounds that are left, such as those of other ranks' further plans, and give up the outputs.

        A backward calls `notify` if it reaches a replicated model, and runs a sharded one in `around()`.
        For a sharded one, the second result is a loss with which a rank that has none can take part.
        """
        while self._round < len(self._work):
            self.run_round()
        outputs, unjoined, idle_loss = self._outputs, self._unjoined, None
        self._outputs, self._unjoined = {}, []
        for sharded in (False, True):
            indices = [index for some, _, kind in unjoined if kind == sharded for index in some]
            forwards = [forward for _, forward, kind in unjoined if kind == sharded]
            if forwards and sharded:
                joined, idle_loss = join_in_turn(forwards, around)
                outputs.update(zip(indices, joined, strict=True))
            elif self._in_loop:
                # Nothing is reduced before the loop ends, so the receipts would only add zero gradients.
                plain = [output for forward in forwards for output in forward.outputs]
                outputs.update(zip(indices, watch(plain, notify), strict=True))
            elif forwards:
                outputs.update(zip(indices, join(forwards, notify), strict=True))
        return outputs, idle_loss
