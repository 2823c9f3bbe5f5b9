import json
import multiprocessing
import os
import random
import runpy
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from bystander.accelerated import Request

JOIN_TIMEOUT_S = 300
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


@pytest.fixture(scope="session")
def run_ranks(tmp_path_factory):
    """Runs a script of this folder once for each rank. Returns, for each scenario, what every rank saw.

    The first of xdist's workers to ask runs it, and the others read what it saw.
    """
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def run_once(script, size, last_exit_code=0):
        seen = shared / f"{script} on {size} ranks.json"
        with FileLock(seen.with_suffix(".lock")):
            if not seen.exists():
                seen.write_text(json.dumps(run(script, size, last_exit_code)))
        return json.loads(seen.read_text())

    def run(script, size, last_exit_code):
        folder, path = tmp_path_factory.mktemp("ranks"), str(Path(__file__).with_name(script))
        # The server imports these once and holds no threads, so forking from it is quick and safe.
        context = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
        context.set_forkserver_preload(["torch", "transformers.models.llama.modeling_llama", "peft"])
        ranks = [
            context.Process(
                target=runpy.run_path, args=(path, {"RANK": rank, "SIZE": size, "FOLDER": folder})
            )
            for rank in range(size)
        ]
        for process in ranks:
            process.start()
        try:
            for process in ranks:
                process.join(JOIN_TIMEOUT_S)
            assert [process.exitcode for process in ranks] == [0] * (size - 1) + [last_exit_code]
        finally:
            for process in ranks:
                process.kill()
        seen = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]
        return {scenario: [each.get(scenario) for each in seen] for scenario in seen[0]}

    return run_once


@pytest.fixture
def adapted(make_model):
    """Puts LoRA on a model. Unless told otherwise, it starts as if trained."""
    peft = pytest.importorskip("peft")

    def adapt(model=None, **settings):
        config = peft.LoraConfig(**{"init_lora_weights": False, "task_type": "CAUSAL_LM"} | settings)
        return peft.get_peft_model(model or make_model(), config).eval()

    return adapt
