"""Each request run alone through the model's own forward, and the comparison with that."""

import torch

from bystander.accelerated import Output, Planner, TopK

# Both sides do the same float32 arithmetic in another order. A sum of n terms is then off by at most
# n * eps of its scale, and errors add along the path: a layer's sums span 32 + 16 + 64 + 32 + 32 + 48 = 224
# terms, the head's 32 + 300, and the backward walks it all again. A wrong mask gives errors near 1.
TOLERANCE = 2 * (2 * 224 + 332) * torch.finfo(torch.float32).eps


def run_alone(model, request):
    with torch.set_grad_enabled(not request.no_grad):
        result = model(input_ids=request.input_tokens[None], output_hidden_states=True, use_cache=False)
        logits, labels, targets = result.logits[0], request.target_tokens, None
        logprobs = (logits.float() / request.temperature).log_softmax(dim=-1)
        if labels is not None:
            targets = logprobs.gather(1, labels.clamp(min=0).view(len(labels), -1)).view(labels.shape)
            targets = targets * (labels != -100)
        return Output(
            target_logprobs=targets,
            top_k=TopK(*logprobs.topk(request.top_k)) if request.top_k else None,
            logits=logits if request.logits else None,
            hidden_states=result.hidden_states[-1][0] if request.hidden_states else None,
            entropy=-(logprobs.exp() * logprobs).sum(dim=-1) if request.entropy else None,
        )


def tensors(outputs):
    return [
        part
        for output in outputs
        for part in (
            output.target_logprobs,
            *(output.top_k or (None, None)),
            output.logits,
            output.hidden_states,
            output.entropy,
        )
    ]


def gradients(model, outputs):
    """Of a loss that weighs every element of every output differently."""
    model.zero_grad()
    parts = [part.flatten() for part in tensors(outputs) if part is not None and part.requires_grad]
    sum((part * torch.arange(len(part), device=part.device).cos()).sum() for part in parts).backward()
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert (actual is None) == (expected is None)
    if expected is not None:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.requires_grad == expected.requires_grad
        allowed = tolerance * expected.abs().max() if expected.is_floating_point() else 0
        assert (actual - expected).abs().max() <= allowed


def assert_same(model, actual, expected, tolerance=TOLERANCE):
    for ours, theirs in zip(tensors(actual), tensors(expected), strict=True):
        assert_close(ours, theirs, tolerance)
    assert_close(gradients(model, actual), gradients(model, expected), tolerance)


def run_packed(packed, requests):
    return packed(Planner(packed.shape).plan(requests))


def assert_as_alone(model, packed, requests):
    assert_same(model, run_packed(packed, requests), [run_alone(model, request) for request in requests])
