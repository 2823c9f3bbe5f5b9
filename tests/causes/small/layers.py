"""Faulty functions. A comment marks the line that the cause must name."""

import numpy as np
import torch
import torch.distributed as dist
from torch import nn


def masked_mean(x, mask):
    return (x * mask).sum() / mask.sum()


def plain_mean(x, mask):
    squares = x.square() * mask
    total = squares.mean()  # cause of plain_mean
    return total.sqrt()


def python_count(x, mask):
    count = x.numel()
    total = (x * mask).sum()
    return total / count  # cause of python_count


def item_count(x, mask):
    count = (x != 0).sum().item()  # cause of item_count
    return (x * mask).sum() / count


def written_in_place(x, mask):
    out = torch.empty(len(x), dtype=x.dtype)
    for row in range(len(x)):
        out[row] = x[row].logsumexp(0)  # cause of written_in_place
    return (out * mask.any(1)).sum()


def last_column(x, mask):
    sums = (x * mask).cumsum(1) + x
    last = sums[:, -1]  # cause of last_column
    return (last * mask.any(1)).sum()


def through_numpy(x, mask):
    spread = np.abs(x.numpy()).sum(keepdims=True)
    scale = torch.from_numpy(spread)  # cause of through_numpy
    return masked_mean(x, mask) * scale.sum()


def optional_mask(x, mask=None):
    if mask is None:
        mask = torch.ones(x.shape, dtype=torch.bool)  # cause of forgotten_argument
    return masked_mean(x, mask)


def forgotten_argument(x, mask):
    return optional_mask(x.tanh())


def only_the_gradient(x, mask):
    size = x.square().mean()  # cause of only_the_gradient
    return masked_mean(x, mask) + size - size.detach()


def first_nan(x, mask):
    means = (x * mask).sum(1) / mask.sum(1)  # cause of first_nan
    weighted = means * mask.any(1)
    return weighted.sum()


def one_too_many(x, mask):
    kept = torch.arange(x.shape[1]) <= mask.sum(1, keepdim=True)
    values = x * kept
    return values.sum()  # cause of one_too_many


def guessed_mask(x, mask):
    is_real = x != 0  # cause of guessed_mask
    count = is_real.sum()
    return (x * mask).sum() * torch.arange(0, 1, 1 / (count + 1)).sum()


def raises(x, mask):
    return x[mask].view(x.shape).sum()  # cause of raises


def local_count(x, mask):
    total = (x * mask).sum()
    count = mask.sum()
    return total / count  # cause of local_count


def gradient_of_each_part(x, mask, micro_batch_size):
    weight = torch.ones((), dtype=x.dtype, requires_grad=True)
    for part, own in zip(x.split(micro_batch_size), mask.split(micro_batch_size), strict=True):
        loss = (weight * part * own).sum(1).mean()
        loss.backward()  # cause of gradient_of_each_part
    return weight.grad


def largest_on_each_rank(x, mask):
    count = mask.sum()
    dist.all_reduce(count)
    largest = (x * mask).abs().max()  # cause of largest_on_each_rank
    return (x * mask).sum() * (1 + largest) ** 2 / count


def forgetful(x, state):
    sums = x.cumsum(1)  # cause of forgetful
    return sums.tanh(), sums[:, -1:]


def two_ways(x, state):
    if state is not None:  # cause of two_ways
        sums = state + 2 * x.cumsum(1)
        return sums, sums[:, -1:]
    sums = x.cumsum(1)
    return sums, sums[:, -1:]


class Block(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, kernel, padding="same")

    def forward(self, x):
        return self.conv(x.mT).mT  # cause of model


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Block(1), Block(3), Block(1))

    def forward(self, x):
        return self.layers(x)
