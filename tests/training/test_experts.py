"""The unmeasured estimate of a mixture of experts, against the tensors that it holds."""

import pytest
import torch

from bystander.accelerated import PackedModel, Planner, Request
from tests.training.peak import Peak

# The proportions of Qwen3-30B-A3B and gpt-oss-20b, with fewer experts to choose from.
MIXTURES = {
    "qwen3_moe": {"hidden_size": 64, "num_attention_heads": 8, "moe_intermediate_size": 24}
    | {"num_experts": 9, "num_experts_per_tok": 8},
    "gpt_oss": {"hidden_size": 64, "num_attention_heads": 6, "intermediate_size": 64}
    | {"num_local_experts": 5, "num_experts_per_tok": 4},
}


@pytest.mark.parametrize("no_grad", [False, True])
@pytest.mark.parametrize("kind", MIXTURES)
def test_the_unmeasured_estimate_covers_the_experts(kind, no_grad, make_model):
    model = make_model(kind, vocab_size=32, **MIXTURES[kind])
    for parameter in model.parameters():  # The estimate leaves out what is allocated only once.
        parameter.grad = torch.zeros_like(parameter)
    # Short, unshared rows, because tree attention is quadratic on a CPU and not on a GPU.
    packed = PackedModel(model, share_prefixes=False)
    planner = Planner(packed.shape)
    plan = planner.plan(Request(row, row, no_grad=no_grad) for row in torch.arange(512).view(-1, 4) % 32)
    with Peak() as seen:
        loss = torch.cat([output.target_logprobs for output in packed(plan)]).sum()
        if not no_grad:
            loss.backward()
    estimate_bytes = planner.price(plan).required_bytes
    assert seen.peak_bytes <= estimate_bytes
    # Without a graph, the peak depends much on whether transformers runs the experts together or in turn.
    assert no_grad or estimate_bytes <= 1.5 * seen.peak_bytes


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("llama", {}, (0, 0, 0)),
        ("doge", {"is_moe": False, "num_experts": 16}, (0, 0, 0)),
        ("mixtral", {"num_local_experts": 3}, (3, 2, 48)),
        ("qwen3_moe", MIXTURES["qwen3_moe"], (9, 8, 24)),
        ("llama4_text", {"num_local_experts": 3, "intermediate_size_mlp": 8}, (3, 3, 48)),
    ],
)
def test_the_shape_has_the_experts_that_run(kind, settings, expected, make_model):
    shape = PackedModel(make_model(kind, **settings), share_prefixes=False).shape
    assert (shape.num_experts, shape.experts_per_token, shape.expert_size) == expected


def test_a_dense_model_can_be_the_reference_of_a_mixture(make_model):
    reference, tokens = make_model(), torch.arange(4)
    packed = PackedModel(make_model("mixtral"), checkpoints={"reference": reference})
    (output,) = packed(Planner(packed.shape).plan([Request(tokens, logits=True, checkpoint="reference")]))
    torch.testing.assert_close(output.logits, reference(tokens[None]).logits[0])
