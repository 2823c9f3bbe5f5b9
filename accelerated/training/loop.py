"""The loop that plans a wave, runs its forward, lends it to the caller and learns from its memory."""

import math
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Generic, NoReturn, TypeVar

import torch

from ..planner import Plan, Planner, RankError, Request, Wave
from ..planner.intake import bounded, is_request
from ..planner.ranks import Vote, exchange, resolve_group, together
from .graphs import differentiable
from .lockstep import Runner, runner_for
from .meter import MemoryMeter, Reading
from .outputs import Output

T = TypeVar("T")
Item = Request | Sequence[Request]

# How far a wave that ran out of memory overshot is unknown. This guess makes a retry a quarter smaller.
_OVERSHOOT = 1.25


class WaveMemoryError(torch.OutOfMemoryError):
    """An admitted wave ran out of memory. The planner has learned from it; nothing was retried.

    gradients_touched: a backward may have begun during this loop, so `.grad` may hold part of a step.
    """

    def __init__(
        self,
        indices: tuple[int, ...],
        required_bytes: int,
        available_bytes: float,
        active_tokens: int,
        logical_tokens: int,
        trusted: bool,
        gradients_touched: bool,
    ) -> None:
        super().__init__(
            indices,
            required_bytes,
            available_bytes,
            active_tokens,
            logical_tokens,
            trusted,
            gradients_touched,
        )
        self.indices = indices
        self.required_bytes = required_bytes
        self.available_bytes = available_bytes
        self.active_tokens = active_tokens
        self.logical_tokens = logical_tokens
        self.trusted = trusted
        self.gradients_touched = gradients_touched

    def __str__(self) -> str:
        basis = "a trusted" if self.trusted else "an untrusted"
        remedy = (
            "Gradients may hold part of this step: zero them and run the whole step again."
            if self.gradients_touched
            else "No gradient was touched: run the step again."
        )
        return (
            f"the wave of items {self.indices[0]} to {self.indices[-1]} ran out of memory. It was admitted "
            f"on {basis} estimate of {self.required_bytes:,} bytes "
            f"with {self.available_bytes:,} available ({self.active_tokens:,} active tokens of "
            f"{self.logical_tokens:,} in total). The planner will now plan such work smaller. {remedy}"
        )


class Batch(Generic[T]):
    """A wave after its forward. `outputs` mirrors `items`: one output for a request, a list for a sequence.

    The byte counts lie above the memory in use when the wave began, and are None where the meter has no
    figures. When the loop moves on, `backward_peak_bytes` is filled in and `outputs` is emptied.
    """

    def __init__(self, wave: Wave, items: list[Item], planner: Planner, meter: MemoryMeter) -> None:
        self.wave = wave
        self.items = items
        self.outputs: list[Any] = []
        self.forward_peak_bytes: int | None = None
        self.retained_bytes: int | None = None
        self.backward_peak_bytes: int | None = None
        self._planner = planner
        self._meter = meter
        self._start = self._forwarded = meter.read()
        self._measured: dict[Plan, tuple[int, int]] = {}  # each forward's peak and retained bytes
        self._failed = False
        self._frozen = False  # No output has a graph, as when only a frozen checkpoint ran.
        self._runner: Runner | None = None

    def backward(self, loss: torch.Tensor | float) -> None:
        """`loss.backward()`, with running out of memory reported as WaveMemoryError.

        In a wave with no gradient work (an empty one, say) any loss is accepted, and this rank only takes
        part in the other ranks' backward of a sharded model.
        """
        graphless = self._frozen and not getattr(loss, "requires_grad", False)
        if graphless or not any(_has_grad(plan) for plan in self.wave.admission.plans):
            if self._runner is not None:
                self._runner.follow_backward()
            return
        if not isinstance(loss, torch.Tensor):
            raise ValueError(f"loss must be a tensor computed from this wave's outputs, got {loss!r}")
        try:
            loss.backward()
        except torch.OutOfMemoryError as error:
            raise self._backward_failure() from error

    def _forward(self, runner: Runner, gradients_touched: bool) -> None:
        self._runner = runner
        for plan in self.wave.admission.plans:
            try:
                runner.run(plan)
            except torch.OutOfMemoryError as error:
                if plan.packed_tokens == 0:
                    raise
                runner.drop()
                # The traceback's frames hold the activations that filled the device.
                failure = self._failure(plan, self.retained_bytes or 0, gradients_touched)
                raise failure from error.with_traceback(None)
            self._record_forward(plan, self._meter.read())
        flat = runner.finish()
        self._frozen = all(isinstance(each, Output) and not differentiable([each]) for each in flat.values())
        ordered = (flat[index] for index in range(len(flat)))
        self.outputs += [
            list(islice(ordered, len(item))) if isinstance(item, list) else next(ordered)
            for item in self.items
        ]

    def _record_forward(self, plan: Plan, after: Reading | None) -> None:
        start, before, self._forwarded = self._start, self._forwarded, after
        if start is None or before is None or after is None:
            return
        kept_bytes = max(0, after.allocated_bytes - before.allocated_bytes)
        self._measured[plan] = after.peak_bytes - before.allocated_bytes, kept_bytes
        self.retained_bytes = (self.retained_bytes or 0) + kept_bytes
        self.forward_peak_bytes = max(self.forward_peak_bytes or 0, after.peak_bytes - start.allocated_bytes)

    def _finish(self) -> None:
        """Teach the planner this wave's peaks, now that the caller's part of the loop is over."""
        self.outputs.clear()
        self._runner = None
        end = self._meter.read()
        if self._failed or self._start is None or self._forwarded is None or end is None:
            return
        self.backward_peak_bytes = max(0, end.peak_bytes - self._start.allocated_bytes)
        owner, others_bytes = self._backward_owner()
        for plan, (peak_bytes, kept_bytes) in self._measured.items():
            backward_bytes = self.backward_peak_bytes - others_bytes if plan is owner else 0
            self._planner.observe(plan, max(peak_bytes, backward_bytes), kept_bytes)

    def _abandon(self) -> None:
        """The caller left the loop. A generator cannot see why, but the allocator counts its failures."""
        self.outputs.clear()
        end = self._meter.read()
        if self._failed or self._forwarded is None or end is None or self.wave.active_tokens == 0:
            return
        if end.failed_allocations > self._forwarded.failed_allocations:
            warnings.warn(str(self._backward_failure()), RuntimeWarning, stacklevel=3)

    def _backward_owner(self) -> tuple[Plan, int]:
        """The plan that answers for the backward, and the bytes that the others retain beside it.

        A split is priced as all retained bytes plus the largest transient, so one plan's price covers it.
        """
        owner = max(self.wave.admission.plans, key=lambda plan: (_has_grad(plan), plan.packed_tokens))
        return owner, sum(kept for plan, (_, kept) in self._measured.items() if plan is not owner)

    def _backward_failure(self) -> WaveMemoryError:
        return self._failure(*self._backward_owner(), gradients_touched=True)

    def _failure(self, plan: Plan, others_bytes: int, gradients_touched: bool) -> WaveMemoryError:
        self._failed = True
        wave, available_bytes = self.wave, self.wave.admission.available_bytes
        exceeded_bytes = available_bytes if math.isfinite(available_bytes) else wave.required_bytes
        self._planner.observe(plan, max(0, _OVERSHOOT * exceeded_bytes - others_bytes))
        return WaveMemoryError(
            wave.indices,
            wave.required_bytes,
            available_bytes,
            wave.active_tokens,
            wave.logical_tokens,
            wave.trusted,
            gradients_touched,
        )


def _has_grad(plan: Plan) -> bool:
    return any(group.grad_enabled for group in plan.groups)


def _refuse_to_continue() -> NoReturn:
    raise RuntimeError("the last wave ran out of memory in its backward: zero the gradients and start again")


def run_waves(
    planner: Planner, items: Iterable[Item], forward: Callable[[Plan], Sequence[T]], meter: MemoryMeter
) -> Generator[Batch[T], None, None]:
    """Run `items` in waves that fit, and teach the planner every peak, the loop body's included.

    forward: a PackedModel, or any function from a plan to one output for each of `plan.request_indices`.

        for batch in run_waves(planner, groups, packed_model, meter):
            batch.backward(loss_of(batch.items, batch.outputs))
    """
    group = resolve_group(planner.group)
    (held, runner), _ = together(group, lambda: (_hold(items), runner_for(forward, group)))
    gradients_touched = False
    with runner.step():
        for wave in planner.waves(held, meter.available_bytes):
            batch = Batch[T](wave, [held[index] for index in wave.indices], planner, meter)
            runner.begin(wave.admission.plans)
            together(runner.group, partial(batch._forward, runner, gradients_touched))
            try:
                yield batch
            except GeneratorExit:
                # The other ranks are about to wait for this one. Tell them that it is not coming.
                if runner.group is not None:
                    with suppress(RankError):
                        exchange(runner.group, Vote.FAILED)
                batch._abandon()
                raise
            gradients_touched |= any(_has_grad(plan) for plan in wave.admission.plans)
            if not batch._failed:
                runner.follow_backward()
            runner.drop()
            batch._finish()
            if batch._failed:
                together(runner.group, _refuse_to_continue)


def _hold(items: Iterable[Any]) -> list[Item]:
    return [
        item if is_request(item) else bounded(f"item {index}", item)
        for index, item in enumerate(bounded("items", items))
    ]
