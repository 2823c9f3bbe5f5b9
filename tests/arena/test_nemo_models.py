"""Trees and n-gram LMs built by the real NeMo keep its bits and state numbers in our arena.

Loading NeMo's files replaces the `nemo` package, so each check runs this file in a process of its own.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from benchmarks import upstream
from bystander.accelerated import BiasingArena, BoostingTree


@pytest.mark.download
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_nemo_models_in_the_arena(device, root):
    command = [sys.executable, "-m", "tests.arena.test_nemo_models", device]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["checked"]), result.stderr


def random_arpa(rng, vocab_size, order):
    """Every n-gram of a few sentences, with random weights. The last two tokens never occur."""
    words = [chr(100 + token) for token in range(vocab_size - 2)]
    sentences = [["<s>", *rng.choices(words, k=rng.randint(1, 9)), "</s>"] for _ in range(4 * vocab_size)]
    header, body = ["\\data\\"], []
    for n in range(1, order + 1):
        grams = sorted({" ".join(s[at : at + n]) for s in sentences for at in range(len(s) - n + 1)})
        grams += ["<unk>"] * (n == 1)
        header.append(f"ngram {n}={len(grams)}")
        body += ["", f"\\{n}-grams:"]
        body += [f"{-3 * rng.random()}\t{gram}" + f"\t{-rng.random()}" * (n < order) for gram in grams]
    return "\n".join([*header, *body, "", "\\end\\", ""])


def assert_same_as_nemo(model, device):
    saved = BiasingArena(model.vocab_size)
    for _ in range(2):
        model_id = saved.add_model(model, alpha=-0.3)
    arena = BiasingArena(model.vocab_size).to(device)
    arena.load_state_dict(saved.state_dict())
    for bos in (False, True):
        assert arena.get_init_states(2, bos).tolist() == model.get_init_states(2, bos).tolist()

    states = torch.arange(model.num_states)
    batch = states.to(device), torch.full_like(states, model_id, device=device)
    for eos_id in (1, None):
        scores, next_states = model.advance(states, eos_id)
        expected = (scores * -0.3).view(torch.int32)
        ours, our_states = arena.advance(*batch, eos_id)
        assert torch.equal(ours.cpu().view(torch.int32), expected)
        assert torch.equal(our_states.cpu(), next_states)
        assert torch.equal(arena.boost_(torch.ones_like(ours), *batch, eos_id), ours + 1)
    tokens = states % model.vocab_size
    assert torch.equal(arena.step(batch[0], tokens.to(device), batch[1]).cpu(), next_states[states, tokens])


def check_refusals(lm, tree):
    arena = BiasingArena(lm.vocab_size)
    arena.add_model(lm)
    with pytest.raises(ValueError, match="separate arenas"):
        arena.add_model(tree)
    arena.remove_model(0)
    assert arena.get_init_states(1).tolist() == [0]
    assert arena.add_model(tree) == 0
    lm.backoff_to_states[3] = 3
    with pytest.raises(ValueError, match="model is damaged: a failure link"):
        BiasingArena(lm.vocab_size).add_model(lm)


@torch.no_grad()
def main(device):
    nemo, rng = upstream.load("nemo-toolkit==3.0.0"), random.Random(0)
    from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel

    for number in range(20):
        # Mixed scores on shared prefixes are where NeMo's own numbers depart from scoring="nemo".
        phrases = [rng.choices(range(3), k=rng.randint(1, 7)) for _ in range(8)]
        options = {"unk_score": rng.uniform(-1, 1), "uniform_weights": number % 3 == 0}
        tree = nemo.tree(
            phrases, [3, 32][number % 2], scores=[rng.uniform(-2, 3) for _ in phrases], **options
        )
        assert_same_as_nemo(tree, device)
    assert_same_as_nemo(NGramGPULanguageModel.dummy_unigram_lm(7), device)
    with tempfile.TemporaryDirectory() as folder:
        for vocab_size, order in [(5, 7), (32, 3), (21, 2)]:
            path = Path(folder, "lm.arpa")
            path.write_text(random_arpa(rng, vocab_size, order), encoding="utf-8")
            lm = NGramGPULanguageModel.from_arpa(path, vocab_size)
            assert_same_as_nemo(lm, device)
    check_refusals(lm, BoostingTree.from_token_ids([[1]], lm.vocab_size))
    print("checked")


if __name__ == "__main__":
    main(sys.argv[1])
