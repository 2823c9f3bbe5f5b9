import pytest
import torch

from benchmarks import upstream
from bystander.accelerated import ModelShape, Planner, Request


@pytest.mark.download
def test_arts_own_requests_give_the_same_plan():
    tokens = torch.tensor([1, 2, 3])
    calls = [
        {},
        {"target_tokens": tokens},
        {"top_k": 2, "no_grad": True},
        {"logits": True, "checkpoint": "a"},
    ]
    planner = Planner(ModelShape(8, 4, 32, 2))
    with upstream.loaded("openpipe-art==0.5.23") as art:
        theirs = planner.plan(art.ForwardInput(input_tokens=tokens, **call) for call in calls)
    ours = planner.plan(Request(tokens, **call) for call in calls)
    assert (len(theirs.groups), theirs.to_bytes()) == (3, ours.to_bytes())
