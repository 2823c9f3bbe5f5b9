"""Leads the backward of packed outputs through the hooks that a wrapper put on the model's own output.

The packed outputs never pass through the model's `return`. A small tensor, the receipt, does so in their
place, and collects the hooks of fully_shard and DistributedDataParallel.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .outputs import Output, TopK


class Forward(NamedTuple):
    """One call of a model. It has a receipt only if ranks share the model and a backward can follow."""

    outputs: list[Output]
    receipt: Tensor | None


def tie(receipt: Tensor, after: Sequence[Tensor], zeroed: Sequence[Tensor] = ()) -> Tensor:
    """A copy of `receipt` whose backward comes before that of each tensor, and gives `zeroed` a gradient."""
    return _Tie.apply(receipt, len(zeroed), *zeroed, *after)  # pyright: ignore[reportReturnType]


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, receipt: Tensor, zeroed_count: int, *tensors: Tensor) -> Tensor:
        ctx.zeros = [tensor.new_zeros(()).expand_as(tensor) for tensor in tensors[:zeroed_count]]
        ctx.others = len(tensors) - zeroed_count
        return receipt.clone()

    @staticmethod
    def backward(ctx: Any, *_gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.zeros, *[None] * ctx.others


def differentiable(outputs: Sequence[Output]) -> list[Tensor]:
    """Every tensor of the outputs that has a graph."""
    values = (getattr(output, field.name) for output in outputs for field in fields(output))
    tensors = (value.logprobs if isinstance(value, TopK) else value for value in values)
    return [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]


def _replaced(output: Output, tensors: Iterator[Tensor]) -> Output:
    """The output with the next of `tensors` in the place of each that `differentiable` lists."""

    def new(value: Any) -> Any:
        if isinstance(value, TopK):
            return value._replace(logprobs=new(value.logprobs))
        return next(tensors) if value is not None and value.requires_grad else value

    return Output(*(new(getattr(output, field.name)) for field in fields(output)))


def join(forwards: Sequence[Forward], notify: Callable[[], None]) -> list[Output]:
    """The outputs, such that a backward from any of them calls `notify` and passes through every receipt."""
    outputs = [output for forward in forwards for output in forward.outputs]
    receipts = [forward.receipt for forward in forwards]
    tensors = iter(_Join.apply(notify, len(receipts), *receipts, *differentiable(outputs)))  # pyright: ignore[reportArgumentType, reportCallIssue]
    return [_replaced(output, tensors) for output in outputs]


def watch(outputs: Sequence[Output], notify: Callable[[], None]) -> list[Output]:
    """The outputs, such that a backward from any of them calls `notify`, and reaches nothing but its own."""
    # A tensor's hook would be lost when a view is changed in place.
    tensors = (_Join.apply(notify, 0, tensor)[0] for tensor in differentiable(outputs))  # pyright: ignore[reportOptionalSubscript]
    return [_replaced(output, tensors) for output in outputs]


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, notify: Callable[[], None], count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.notify, ctx.zeros = notify, [torch.zeros_like(receipt) for receipt in tensors[:count]]
        return tuple(tensor.detach() for tensor in tensors[count:])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.notify()
        return None, None, *ctx.zeros, *gradients


def join_in_turn(
    forwards: Sequence[Forward], around: Callable[[], AbstractContextManager[None]]
) -> tuple[list[Output], Tensor]:
    """As `join`, with a backward of its own for each forward, all inside `around()`.

    In one backward of several forwards, autograd holds each parameter's gradient until the last of them is
    done, so a sharded model would hold all its gradients unsharded. The scalar that is also returned starts
    the same backwards on a rank that has no loss.
    """
    anchor = torch.zeros((), requires_grad=True)
    scalar, *tensors = _InTurn.apply(anchor, list(forwards), around)  # pyright: ignore[reportGeneralTypeIssues, reportOptionalIterable]
    new = iter(tensors)
    return [_replaced(output, new) for forward in forwards for output in forward.outputs], scalar


class _InTurn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, forwards: list[Any], around: Any) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.around = around
        ctx.turns = [(forward.receipt, differentiable(forward.outputs)) for forward in forwards]
        scalar = ctx.turns[0][0].new_zeros(())
        return scalar, *(tensor.detach() for _, tensors in ctx.turns for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *scalar_and_gradients: Tensor | None) -> tuple[None, ...]:
        if not ctx.turns:
            raise RuntimeError("the outputs of a model under fully_shard take one backward: sum the losses")
        gradients = list(scalar_and_gradients[1:])
        with ctx.around():
            while ctx.turns:
                receipt, tensors = ctx.turns.pop()
                pairs = [(tensor, gradients.pop()) for tensor in reversed(tensors)]
                used = [(tensor, gradient) for tensor, gradient in pairs if gradient is not None]
                starts, slopes = zip((receipt, torch.zeros_like(receipt)), *used, strict=True)
                torch.autograd.backward(starts, slopes)
        return None, None, None
