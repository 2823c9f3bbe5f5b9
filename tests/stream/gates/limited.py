"""Correct functions that take only some streams, and faulty ones that seem to."""

import torch

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()
X = {"x": PerToken()}
KEPT = {}


def running_sum(x, state):
    sums = x.cumsum(1) if state is None else torch.cat([state, state[:, -1:] + x.cumsum(1)], dim=1)
    return sums[:, -x.shape[1] :], sums


def correct(**options):
    changes = {"reorder": lambda sums, order: sums[order], "rewind": lambda sums, count: sums[:, :-count]}
    return lambda function: gate.stream(X, **changes, **options, name=f"takes {function.__name__}")(function)


@correct(skip="chunks-agree")
def one_token_after_the_prompt(x, state):
    assert state is None or x.shape[1] == 1
    return running_sum(x, state)


@correct()
def four_rows(x, state):
    if len(x) > 4:
        raise ValueError("the cache has four rows")
    return running_sum(x, state)


@correct()
def seven_tokens_in_a_call(x, state):
    if x.shape[1] > 7:
        raise ValueError("a call takes seven tokens")
    return running_sum(x, state)


@gate.stream(X)
def squeezes_a_single_token(x, state):
    return running_sum(x.squeeze(1), state)


@gate.stream(X, name="keeps the last stream's sums")
def last_sums(x, state):
    outputs, KEPT["sums"] = running_sum(x, KEPT.get("sums"))
    return outputs, KEPT


@gate.stream(X, name="keeps sums that broadcast")
def broadcast_sums(x, state):
    sums = x.cumsum(1) + KEPT.get("last", 0)
    KEPT["last"] = sums[:, -1:]
    return sums, KEPT


@gate.stream(X, name="keeps the first stream's rows")
def first_rows(x, state):
    buffer = KEPT.setdefault("buffer", torch.zeros(len(x), 1, dtype=torch.float64))
    if state is None:
        buffer.zero_()
    sums = x.cumsum(1) + buffer
    buffer.copy_(sums[:, -1:])
    return sums, buffer


@gate.stream(X, name="keeps a table for the first prompt")
def first_table(x, state):
    start, table = state or 0, KEPT.setdefault("table", torch.arange(x.shape[1] + 20))
    return x * table[torch.arange(start, start + x.shape[1])], start + x.shape[1]
