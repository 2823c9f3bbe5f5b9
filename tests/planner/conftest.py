import random

import pytest
import torch

from bystander.accelerated import ModelShape, Request


@pytest.fixture
def shape():
    return ModelShape(hidden_size=8, num_layers=4, vocab_size=32, dtype_bytes=2)


@pytest.fixture(params=range(6))
def rng(request):
    return random.Random(request.param)


@pytest.fixture
def draw_mix(rng):
    """Draws requests that share prefixes, over every output, both grad modes and two checkpoints."""

    def draw(most=7):
        rows, requests = [[]], []
        for _ in range(rng.randint(1, most)):
            base = rng.choice(rows)
            row = base[: rng.randint(0, len(base))] + rng.choices((0, 1, 256), k=rng.choice((0, 1, 3, 20)))
            rows.append(row or [1])
            tokens = torch.tensor(rows[-1])
            requests.append(
                Request(
                    tokens,
                    target_tokens=rng.choice((None, None, tokens, tokens[:, None].expand(-1, 3))),
                    top_k=rng.choice((None, None, None, 2)),
                    logits=rng.random() < 0.2,
                    hidden_states=rng.random() < 0.4,
                    no_grad=rng.random() < 0.5,
                    checkpoint=rng.choice((None, None, None, "a")),
                )
            )
        return requests

    return draw
