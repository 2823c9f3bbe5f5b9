"""A model's reading of transformers' source, for each cell of docs/architectures.md that is broken."""

from typing import NamedTuple


class Reading(NamedTuple):
    names: str
    ways: str
    verdict: str
    why: str


FAULT, DOCUMENTED = "A fault", "Documented"

READINGS = [
    Reading(
        "jamba mamba falcon_mamba inkling_text",
        "packed",
        FAULT,
        "The block drops its keyword arguments, so its convolution never gets the boundaries",
    ),
    Reading(
        "recurrent_gemma zaya minimax",
        "packed",
        FAULT,
        "It takes packed rows in attention, but its recurrent or convolutional part reads no boundaries",
    ),
    Reading(
        "mamba falcon_mamba jamba zamba",
        "cached",
        FAULT,
        "The scan of a later chunk starts from zeros, and not from the cached state",
    ),
    Reading(
        "zamba2", "cached", FAULT, "A single token's step size skips the lower limit that the scan applies"
    ),
    Reading(
        "minimax",
        "cached",
        FAULT,
        "Its cache does not reorder the state of its linear attention",
    ),
    Reading("moshi", "cached", FAULT, "Its cache keeps a window, and its mask has none"),
    Reading("fsmt", "cached", FAULT, "With `use_cache`, it makes no causal mask"),
    Reading(
        "llama4 llama4_text",
        "left packed generate",
        FAULT,
        "The temperature of its attention follows the column, and not `position_ids`",
    ),
    Reading(
        "trocr",
        "left generate",
        FAULT,
        "It takes no `position_ids`, and counts positions from the first column",
    ),
    Reading("recurrent_gemma", "left generate", FAULT, "Its convolution reads the padding before a row"),
    Reading(
        "minimax_m3_vl_text",
        "left packed generate",
        FAULT,
        "Its indexer picks blocks of columns, which move with a row's place in the batch",
    ),
    Reading("git", "generate", FAULT, "With a cache, it widens the mask for an image, even if there is none"),
    Reading(
        "convbert nystromformer data2vec-audio",
        "right",
        FAULT,
        "A convolution reads the padding beside the last token",
    ),
    Reading(
        "speech_to_text",
        "right generate",
        FAULT,
        "Its second convolution reads what the first made of the padding",
    ),
    Reading(
        "mobilebert", "right", FAULT, "Its embedding of trigrams reads the padding beside the last token"
    ),
    Reading("moonshine", "right generate", FAULT, "Its group norm runs over the padding"),
    Reading(
        "wav2vec2 wav2vec2-conformer hubert wavlm unispeech unispeech-sat sew sew-d",
        "right",
        DOCUMENTED,
        "Its group norm runs over the padding",
    ),
    Reading("kolibri1_1", "right", DOCUMENTED, "Its indexer assumes rows that are padded on the left"),
    Reading("reformer", "right", FAULT, "Its local attention wraps round, so the first chunk sees the last"),
    Reading("prophetnet", "right", FAULT, "Its decoder's relative positions depend on the width"),
    Reading("yoso", "right", FAULT, "Its attention reads a mask of ones and zeros as an additive one"),
    Reading("funnel", "right", FAULT, "Its pooling averages the last token with the padding"),
]
