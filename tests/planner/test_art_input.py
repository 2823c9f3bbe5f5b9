import subprocess
import sys

import pytest

# In a process of its own, because loading ART claims the name `art` and blocks imports of Megatron.
SCRIPT = """
import torch
from bystander.accelerated import ModelShape, Planner, Request
from bystander.harness.sources.releases import fetch_release
from bystander.harness.upstream.art_loader import load_art

art = load_art(fetch_release("openpipe-art", "0.5.23"))
tokens = torch.tensor([1, 2, 3])
calls = [{}, {"target_tokens": tokens}, {"top_k": 2, "no_grad": True}, {"logits": True, "checkpoint": "a"}]
planner = Planner(ModelShape(8, 4, 32, 2))
theirs = planner.plan(art.ForwardInput(input_tokens=tokens, **call) for call in calls)
ours = planner.plan(Request(tokens, **call) for call in calls)
print(len(theirs.groups), theirs.to_bytes() == ours.to_bytes())
"""


@pytest.mark.download
def test_arts_own_requests_give_the_same_plan():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["3", "True"], result.stderr
