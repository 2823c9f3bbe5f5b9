"""How `run_waves` runs forwards and backwards: freely, or in step with ranks that share the model."""

import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..planner import Plan, RankError
from ..planner.ranks import together
from .model import PackedModel
from .schedule import Schedule, hidden_from_loop

_LEFT_EARLY = (
    "run_waves was left before its end, where DistributedDataParallel averages the gradients. Each rank "
    "holds only its own: zero them before the next optimizer step"
)


class Runner:
    """Calls any forward, one plan at a time. group: the ranks to tell if this one fails, or None."""

    def __init__(self, forward: Callable[[Plan], Sequence[Any]], group: Any) -> None:
        self.group = group
        self._forward = forward
        self._outputs: dict[int, Any] = {}

    @contextmanager
    def step(self) -> Iterator[None]:
        """Lasts from before the first wave until after the last."""
        yield

    def begin(self, plans: Sequence[Plan]) -> None:
        """Comes before a wave's first `run`."""

    def run(self, plan: Plan) -> None:
        token = hidden_from_loop.set(True)
        try:
            outputs = self._forward(plan)
        finally:
            hidden_from_loop.reset(token)
        if not isinstance(outputs, Sequence) or len(outputs) != plan.request_count:
            raise ValueError(
                f"forward must return a list of {plan.request_count} outputs, one for each request"
            )
        self._outputs.update(zip(plan.request_indices, outputs, strict=True))

    def finish(self) -> dict[int, Any]:
        """Gives up the wave's outputs, by request."""
        outputs, self._outputs = self._outputs, {}
        return outputs

    def drop(self) -> None:
        """Frees what is held of the wave."""
        self._outputs = {}

    def follow_backward(self) -> None:
        """This rank has no backward left to run in the wave. Do what the other ranks' backwards need."""


class Lockstep(Runner):
    """Runs a PackedModel that ranks share.

    DistributedDataParallel is kept from communicating until the last wave is over, and then reduces once.
    fully_shard communicates in every forward and backward, so each rank makes those of the busiest. If one
    fails there, the others wait inside a collective of the model and cannot be told: `group` is None then.
    """

    def __init__(self, packed: PackedModel, group: Any) -> None:
        super().__init__(packed, group)
        self._checkpoints = packed._checkpoints
        self._models = list(dict.fromkeys(each.decoder.wrapped for each in self._checkpoints.values()))
        self._ranks = group
        self._schedule: Schedule | None = None
        self._idle_loss: torch.Tensor | None = None  # set for as long as some rank may start a backward
        self._following = False
        self._had_backward = False
        self._over = False
        known = {dist.get_rank()} if group is None else set(dist.get_process_group_ranks(group))
        for shared in (shared for model in self._models for shared in model.groups):
            if not known.issuperset(ranks := dist.get_process_group_ranks(shared)):
                raise ValueError(f"ranks {ranks} share the model, so the planner's group must hold them all")

    @contextmanager
    def step(self) -> Iterator[None]:
        replicated = [model for model in self._models if model.replicas is not None]
        # Inside the caller's own `no_sync`, the reduction is left to a later step.
        due = [model for model in replicated if model.replicas.require_backward_grad_sync]
        with ExitStack() as stack:
            stack.callback(self._end)
            for model in replicated:
                stack.enter_context(model.reduction_deferred())
            for model in due:
                stack.enter_context(register_optimizer_step_pre_hook(partial(_refuse_update, model.model)))
            try:
                yield
            except GeneratorExit:
                if due and self._had_backward:
                    warnings.warn(_LEFT_EARLY, RuntimeWarning, stacklevel=1)
                raise
        if due and self._anyone(self._had_backward):
            for model in due:
                model.reduce()

    def _end(self) -> None:
        self._over = True
        self.drop()

    def begin(self, plans: Sequence[Plan]) -> None:
        self._schedule, _ = together(self._ranks, lambda: Schedule(self._checkpoints, plans, in_loop=True))
        if any(model.sharded for model in self._models):
            self.group = None

    def run(self, plan: Plan) -> None:
        assert self._schedule is not None
        self._schedule.run_round()

    def finish(self) -> dict[int, Any]:
        assert self._schedule is not None
        around = partial(self._sharded_backward, weakref.ref(self._schedule))
        outputs, self._idle_loss = self._schedule.finish(self._replicated_backward, around)
        self.group = self._ranks
        return outputs

    def drop(self) -> None:
        self._schedule = self._idle_loss = None
        for model in self._models:
            model.reshard()

    def follow_backward(self) -> None:
        if self._idle_loss is None:
            return
        if not self._anyone(False):
            self._idle_loss = None
            return
        self._following = True
        try:
            self._idle_loss.backward()
        finally:
            self._following = False

    def _replicated_backward(self) -> None:
        if self._over:
            raise RuntimeError("a backward after run_waves has ended would not be averaged over the ranks")
        self._had_backward = True

    @contextmanager
    def _sharded_backward(self, schedule: Callable[[], Schedule | None]) -> Iterator[None]:
        if self._idle_loss is None or schedule() is not self._schedule:
            raise RuntimeError("under fully_shard, a wave's backward must run before the loop moves on")
        if not self._following:
            self._anyone(True)
        # Each rank votes once in a wave: here, or in `follow_backward`.
        self.group = self._idle_loss = None
        yield
        self.group = self._ranks

    def _anyone(self, vote: bool) -> bool:
        try:
            return together(self._ranks, lambda: None, working=vote)[1]
        except RankError:
            self.group = None  # Every rank has heard of the failure, and none is waiting.
            raise


def _refuse_update(model: torch.nn.Module, optimizer: torch.optim.Optimizer, *_call: Any) -> None:
    ours = set(model.parameters())
    if any(parameter in ours for group in optimizer.param_groups for parameter in group["params"]):
        raise RuntimeError(
            "DistributedDataParallel averages the gradients when run_waves ends, so a step inside the loop "
            "would give each rank other weights: call optimizer.step() after the loop"
        )


def runner_for(forward: Callable[[Plan], Sequence[Any]], group: Any) -> Runner:
    if isinstance(forward, PackedModel) and any(
        checkpoint.decoder.wrapped.groups for checkpoint in forward._checkpoints.values()
    ):
        return Lockstep(forward, group)
    return Runner(forward, group)
