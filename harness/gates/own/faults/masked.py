"""Faults in `PackedModel` and the logits processor."""

from .fault import Fault, Patch

FAULTS = (
    Fault(
        "shared-prefix-never-ends",
        "masked.row-alone",
        "torch",
        "Once two requests have shared a prefix, every later request attends to it.",
        [Patch("training/tree.py", "path.append((low, low + kept))", "pass")],
    ),
    Fault(
        "short-prompt-wraps-round",
        "masked.padding-inert",
        "torch",
        "A batch that is narrower than the longest phrase is sliced from a negative column.",
        [
            Patch(
                "decoders/logits_processor.py",
                "max(0, input_ids.shape[1] - self._depth_tokens)",
                "input_ids.shape[1] - self._depth_tokens",
            )
        ],
    ),
)
