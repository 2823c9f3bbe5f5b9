"""Faults in `PackedModel`, `run_waves` and the logits processor."""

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
        "gradients-never-averaged",
        "masked.ranks-agree",
        "torch",
        "The ranks' gradients are not averaged when the loop ends.",
        [Patch("training/wrappers.py", "self._replicas_forward().backward()", "pass")],
    ),
    Fault(
        "idle-rank-skips-the-reduction",
        "masked.idle-part-inert",
        "torch",
        "A rank that ran no backward leaves the loop, while the others wait for it to average the gradients.",
        [Patch("training/lockstep.py", "self._anyone(self._had_backward)", "self._had_backward")],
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
