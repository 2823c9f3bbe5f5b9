"""Calls of the output layer, as plain data. They are small, since the interpreter runs a hundred of them."""

import math
import random
from collections.abc import Sequence
from typing import TypedDict

from hypothesis import strategies as st

from bystander.reference import OutputLayer

# Hidden states are -1, 0 or 1, weights and biases are quarters up to this, and scales and caps are powers of
# two. So a logit before its cap is exact even in bfloat16, and the tolerance is the softmax's alone.
LARGEST_WEIGHT = 4
_HIDDEN_SIZE = 2


class Ask(TypedDict):
    """One distribution. Labels are (token, factor), `copies` times over. Factors weigh the loss."""

    row: int
    temperature: float
    labels: list[tuple[int, float]]
    copies: int
    entropy_factor: float


class Call(TypedDict):
    """The first `banned` tokens have a bias of -inf, and token `peak` has one that outweighs the rest."""

    dtype: str
    vocab_size: int
    slice_width: int
    block_rows: int
    seed: int
    banned: int
    peak: int | None
    scale: float
    softcap: float | None
    hidden: Sequence[tuple[float, float]]
    asks: list[Ask]
    entropy: bool


# A vocabulary and the width of its slices. A kernel takes 1,024 columns at a time, and has a path of its own
# for widths that are multiples of 8. Repeats in these lists stand for weights.
_CUTS = st.sampled_from([(3, 2), (1, 1), (5, 3), (13, 8), (16, 8), (1027, 1027), (1032, 1032)])
_DTYPES = st.sampled_from(["float32", "bfloat16", "float32", "float16"])
_HIDDEN = st.lists(st.sampled_from([(1, 0), (0, 1), (1, -1), (-1, -1), (0, 0)]), min_size=1, max_size=2)
_TEMPERATURES = st.sampled_from([1.0, 0.7, 2.5, 0.05])
_FACTORS = st.sampled_from([1.0, -0.5, 2.0])
_COPIES = st.sampled_from([1, 1, 129])  # A kernel takes 128 labels at a time.


@st.composite
def calls(draw: st.DrawFn) -> Call:
    (vocab_size, slice_width), hidden = draw(_CUTS), draw(_HIDDEN)
    last = vocab_size - 1
    tokens = st.sampled_from([0, last, last // 2, slice_width - 1, min(slice_width, last)])
    asks = [
        Ask(
            row=draw(st.integers(0, len(hidden) - 1)),
            temperature=draw(_TEMPERATURES),
            labels=draw(st.lists(st.tuples(tokens | st.just(-100), _FACTORS), max_size=3)),
            copies=draw(_COPIES),
            entropy_factor=draw(_FACTORS),
        )
        for _ in range(draw(st.integers(1, 2)))
    ]
    return Call(
        dtype=draw(_DTYPES),
        vocab_size=vocab_size,
        slice_width=slice_width,
        block_rows=draw(st.sampled_from([2, 2, 2, 1])),
        seed=draw(st.integers(0, 99)),
        banned=draw(st.sampled_from([0, 0, min(slice_width, 1024, last)])),
        peak=draw(st.sampled_from([None, last, None, last // 2])),
        scale=draw(st.sampled_from([1.0, 0.25, 0.25, 8.0])),
        softcap=draw(st.sampled_from([None, None, 4.0])),
        hidden=hidden,
        asks=asks,
        entropy=draw(st.sampled_from([True, False, True])),
    )


# Few enough to be run out.
NEIGHBOURHOODS = {
    "vocab_size": st.sampled_from([3, 8, 1027]),
    "dtype": st.sampled_from(["float32", "bfloat16"]),
    "neighbour": st.sampled_from([math.nan, math.inf, 1000.0]),
}


def sandwich(vocab_size: int, dtype: str, neighbour: float) -> Call:
    """One row before and after a row that is all `neighbour`, each scored on its first and last token."""
    labels = [(0, 1.0), (vocab_size - 1, 1.0)]
    return Call(
        dtype=dtype,
        vocab_size=vocab_size,
        slice_width=vocab_size,
        block_rows=3,
        seed=0,
        banned=0,
        peak=None,
        scale=1.0,
        softcap=None,
        hidden=[(1, -1), (neighbour, neighbour)],
        asks=[Ask(row=row, temperature=0.7, labels=labels, copies=1, entropy_factor=1) for row in (0, 1, 0)],
        entropy=True,
    )


def layer_of(call: Call) -> OutputLayer:
    rng, size = random.Random(call["seed"]), call["vocab_size"]
    quarters = [count / 4 for count in range(-4 * LARGEST_WEIGHT, 4 * LARGEST_WEIGHT + 1)]
    bias, *columns = (rng.choices(quarters, k=size) for _ in range(1 + _HIDDEN_SIZE))
    if call["peak"] is not None:
        bias[call["peak"]] = 4 * LARGEST_WEIGHT
    bias[: call["banned"]] = [-math.inf] * call["banned"]
    return OutputLayer(list(zip(*columns, strict=True)), bias, call["scale"], call["softcap"])


def labels_of(ask: Ask) -> list[tuple[int, float]]:
    return ask["labels"] * ask["copies"]
