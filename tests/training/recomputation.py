"""Turns recomputation on, under either of the names that transformers 5 has given the method."""


def recompute_activations(model, *, reentrant=False):
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": reentrant})
