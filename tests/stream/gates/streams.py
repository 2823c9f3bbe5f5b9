"""Functions that carry a state. Each is correct with no `fault`."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken

gate = Gate()
CORRECT, LAW_OF = [], {}
X = {"x": PerToken(shape=(2,))}
WINDOW, KEPT = 4, {}


def declare(inputs, faults, **options):
    """`faults` gives each fault the law that must catch it."""

    def declare_all(function):
        for fault, law in {None: None, **faults}.items():
            name = f"{fault} in {function.__name__}" if fault else function.__name__
            changes = {
                key: partial(options[key], fault=fault) for key in ("reorder", "rewind") if key in options
            }
            gate.stream(inputs, **options | changes, name=name)(partial(function, fault=fault))
            LAW_OF.update({name: law}) if fault else CORRECT.append(name)

    return declare_all


def reorder_keys(keys, order, fault):
    if fault == "the inverse order":
        order = order.argsort()
    return keys if fault == "no repeats" and len(order.unique()) < len(order) else keys[order]


def rewind_keys(keys, count, fault):
    return keys[:, : -min(count, 2 if fault == "at most two go back" else count)]


@declare(
    {"x": PerToken(shape=(2,)), "scale": PerRow(0.5, 1)},
    {
        "positions start again": "decoding-agrees",
        "a later chunk is not causal": "chunks-agree",
        "a block of 256 is lost": "decoding-agrees",
        "one token ahead": "future-inert",
        "no padding mask": "left-padding-inert",
        "the inverse order": "reorder-follows",
        "no repeats": "reorder-follows",
        "at most two go back": "rewind-forgets",
    },
    reorder=reorder_keys,
    rewind=rewind_keys,
)
def window_attention(x, scale, state, mask, position_ids, fault):
    size = x.shape[1]
    positions = position_ids - position_ids[:, :1] * (fault == "positions start again")
    x = x * scale[:, None, None] + positions[..., None].to(x.dtype).cos()
    if fault == "a block of 256 is lost" and state is not None and state.shape[1] == 256:
        state = torch.zeros_like(state)
    keys = x if state is None else torch.cat([state, x], dim=1)
    mask = nn.functional.pad(mask, (0, keys.shape[1] - mask.shape[1]), value=True)
    behind = torch.arange(keys.shape[1])[-size:, None] - torch.arange(keys.shape[1])
    ahead = (
        size if fault == "a later chunk is not causal" and state is not None else fault == "one token ahead"
    )
    allowed = (behind >= -int(ahead)) & (behind < WINDOW) & (mask[:, None] | (fault == "no padding mask"))
    return (x @ keys.mT).masked_fill(~allowed, -1e9).softmax(-1) @ keys, keys


LSTM = nn.LSTM(2, 3, batch_first=True)


@declare(
    X,
    {"the cell is dropped": "chunks-agree"},
    reorder=lambda state, order, fault: [s[:, order] for s in state],
)
def lstm(x, state, fault):
    outputs, (hidden, cell) = LSTM(x, state and tuple(state))
    return outputs, (hidden, cell * (not fault))


CONVOLUTION = nn.Conv1d(2, 2, 3)


@declare(
    X,
    {
        "a short chunk empties the buffer": "decoding-agrees",
        "the batch's mean": "row-alone",
        "the buffer outlives its stream": "fresh-start",
        "the first stream's length is kept": "fresh-start",
    },
)
def causal_convolution(x, state, fault):
    if state is None:
        state = x.new_zeros(len(x), 2, 2)
        if fault == "the buffer outlives its stream":
            state += KEPT.get("buffer", 0)
    both = torch.cat([state, x.mT], dim=2)
    outputs = CONVOLUTION(both).mT
    if fault == "a short chunk empties the buffer":
        both = nn.functional.pad(x.mT, (2, 0))
    if fault == "the first stream's length is kept":
        outputs = outputs / KEPT.setdefault("length", x.shape[1])
    KEPT["buffer"] = x[0, -1, 0].item()
    mean = 1e-3 * outputs.mean(0) if fault == "the batch's mean" else 0
    return {"outputs": outputs + mean, "signs": (x > 0).numpy()}, both[:, :, -2:]


@dataclass
class Pages:
    """A preallocated cache. A reordering moves no values, only the table that says where each row's are."""

    values: torch.Tensor
    table: torch.Tensor
    padding: torch.Tensor
    tokens: int = 0
    decoded: int = 0
    was_rewound: bool = False


def reorder_pages(pages, order, fault):
    rows = torch.arange(len(order))[:, None].expand_as(pages.table)
    table = rows if fault == "a second reordering forgets the first" else pages.table
    pages.table = torch.cat([table[order, : pages.tokens], rows[:, pages.tokens :]], dim=1)
    pages.padding = pages.padding if fault == "padding stays in its row" else pages.padding[order]
    return pages


def rewind_pages(pages, count, fault):
    pages.tokens -= count - (fault == "a second rewind keeps a token" and pages.was_rewound)
    pages.padding = pages.padding * (fault != "a rewind forgets the padding")
    pages.was_rewound = True
    return pages


@declare(
    {"x": PerToken()},
    {
        "a second reordering forgets the first": "reorder-follows",
        "padding stays in its row": "reorder-follows",
        "a second rewind keeps a token": "rewind-forgets",
        "a rewind forgets the padding": "rewind-forgets",
        "a single token at 256 is not stored": "chunks-agree",
        "decoding step 256 is not stored": "decoding-agrees",
    },
    reorder=reorder_pages,
    rewind=rewind_pages,
)
def paged_sum(x, state, mask, fault):
    (rows, size), places = x.shape, torch.arange(1200)
    table = torch.arange(rows)[:, None].expand(rows, len(places))
    pages = state or Pages(x.new_zeros(table.shape), table, (~mask).sum(1, keepdim=True))
    start, pages.tokens = pages.tokens, pages.tokens + size
    pages.decoded += size == 1
    pages.values[:, start : pages.tokens] = x
    sums = (pages.values.gather(0, pages.table) * (places >= pages.padding)).cumsum(1)
    is_lost = {
        "a single token at 256 is not stored": (start, size) == (256, 1),
        "decoding step 256 is not stored": pages.decoded == 256,
    }
    if is_lost.get(fault):
        pages.values[:, start] = 0
    return sums[:, start : pages.tokens], pages
