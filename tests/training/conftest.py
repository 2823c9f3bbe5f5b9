import random

import pytest
import torch

from bystander.accelerated import Request

VOCAB = 300
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    # Large weights make attention sharp, so that a wrong mask or position moves the outputs a lot.
    "initializer_range": 0.3,
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


@pytest.fixture
def make_model():
    transformers = pytest.importorskip("transformers")

    def make(kind="llama", seed=0, dtype=torch.float32, **settings):
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
        return (
            transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
            .to(dtype)
            .eval()
        )

    return make


@pytest.fixture
def draw_mix():
    """Draws requests that share prefixes, over every output and grad mode; the first needs gradients."""

    def draw(seed, count=7, longest=9, checkpoints=(None,), device="cpu"):
        rng, sampling = random.Random(seed), random.Random(f"sampling {seed}")
        rows, requests = [[]], []
        for index in range(count):
            base = rng.choice(rows)
            row = base[: rng.choice((len(base), rng.randint(0, len(base))))]
            rows.append(row + rng.choices(range(VOCAB), k=rng.choice((0, 1, longest))) or [1])
            size = len(rows[-1])
            labels = torch.tensor(
                [rng.choice((-100, rng.randrange(VOCAB))) for _ in range(3 * size)], device=device
            )
            kinds = (None, None, labels[:size], labels.view(size, 3), torch.full_like(labels[:size], -100))
            requests.append(
                Request(
                    torch.tensor(rows[-1], device=device),
                    target_tokens=rng.choice(kinds) if index else labels[:size].clamp(min=0),
                    top_k=rng.choice((None, None, None, 1, 4)),
                    logits=rng.random() < 0.25,
                    hidden_states=rng.random() < 0.3,
                    no_grad=index > 0 and rng.random() < 0.3,
                    checkpoint=rng.choice(checkpoints) if index else None,
                    temperature=sampling.choice((1.0, 1.0, 0.7, 2.5)),
                    entropy=sampling.random() < 0.3,
                )
            )
        return requests

    return draw
