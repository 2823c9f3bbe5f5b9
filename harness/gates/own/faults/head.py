"""Faults in the output layer: its kernels, their Torch twin, and the code around both."""

from .fault import Fault, Patch

_KERNELS = "training/softmax_kernels.py"

FAULTS = (
    Fault(
        "head-total-not-rescaled",
        "head.matches-oracle",
        "interpreter",
        "The sum so far is kept as it is when a later tile holds a larger logit.",
        [Patch(_KERNELS, "total = total * tl.exp(shift) +", "total = total +")],
    ),
    Fault(
        "head-entropy-not-shifted",
        "head.matches-oracle",
        "interpreter",
        "The entropy's sum is rescaled for a larger logit, but its exponents are not moved.",
        [Patch(_KERNELS, "(moment + shift * total)", "moment")],
    ),
    Fault(
        "head-banned-token-nan",
        "head.matches-oracle",
        "interpreter",
        "Exponents have no floor, so a logit of -inf adds 0 * -inf to the entropy.",
        [Patch(_KERNELS, "tl.where(exponents < _LEAST_EXPONENT, _LEAST_EXPONENT, exponents)", "exponents")],
    ),
    Fault(
        "head-gradient-ignores-cap",
        "head.matches-oracle",
        "interpreter",
        "The kernel leaves the soft cap's slope out of the gradient.",
        [Patch(_KERNELS, "CAPPED=capped", "CAPPED=False")],
    ),
    Fault(
        "head-gradient-first-tile-only",
        "head.matches-oracle",
        "interpreter",
        "Every program of a row differentiates its first tile.",
        [Patch(_KERNELS, "tl.program_id(0) % tiles * COLUMNS", "0")],
    ),
    Fault(
        "head-first-labels-only",
        "head.matches-oracle",
        "interpreter",
        "Labels past the first program's are not scored.",
        [Patch(_KERNELS, "launch(-(-count // _PAIRS), 1,", "launch(1, 1,")],
    ),
    Fault(
        "head-masks-by-multiplying",
        "head.neighbours-inert",
        "interpreter",
        "A tile runs on into the next row, whose logits are then multiplied by 0.",
        [
            Patch(
                _KERNELS,
                "        raised = tl.maximum(",
                "        present = row * width + first + tl.arange(0, COLUMNS) < tl.num_programs(0) * width\n"
                "        total += tl.sum(0 * tl.maximum(tl.load(p_tile, present, 0).to(tl.float32), 0))\n"
                "        raised = tl.maximum(",
            )
        ],
    ),
    Fault(
        "head-repeated-label-counts-once",
        "head.matches-oracle",
        "torch",
        "When two requests score one token of a shared row, only one gradient is kept.",
        [Patch("training/head.py", "own = _summed_over_equals(own,", "_summed_over_equals(own,")],
    ),
    Fault(
        "head-gradient-ignores-temperature",
        "head.matches-oracle",
        "torch",
        "The gradient of a log-probability is not divided by the temperature.",
        [Patch("training/head.py", "d_logprobs * inverses[rows] * head.scale", "d_logprobs * head.scale")],
    ),
)
