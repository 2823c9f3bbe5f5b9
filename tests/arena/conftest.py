"""Helpers shared by the arena's tests."""

import os
import random

import pytest
import torch

from bystander.accelerated import BiasingArena, BoostingTree
from bystander.accelerated.arena import torch_backend
from bystander.accelerated.arena.arrays import TorchOps
from bystander.reference.arena.scoring import next_node, score_row
from bystander.reference.arena.tree import Tree

_INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
if _INTERPRETING:
    from bystander.harness.core.kernels import interpreter

    interpreter.prepare()  # Spares it work that changes no result.
_BACKENDS = [
    pytest.param(("cpu", False), id="torch"),
    pytest.param(("cpu", False), id="torch-device-ops"),
    pytest.param(("cuda", False), id="torch-cuda", marks=pytest.mark.gpu),
    pytest.param(("cuda", True), id="triton", marks=pytest.mark.gpu),
]


class Bench:
    """Makes arenas and their inputs for one backend, and compares results with the oracle's."""

    def __init__(self, device, use_triton):
        self.device, self.use_triton = device, use_triton

    def arena(self, vocab_size, callback=None, **options):
        arena = BiasingArena(vocab_size, use_triton=self.use_triton, **options).to(self.device)
        assert arena.backend == ("triton" if self.use_triton else "torch")
        if callback:
            arena.reallocation_callbacks.append(callback)
        return arena

    def tensor(self, values, dtype=torch.int64):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def states_after(self, arena, model_id, texts):
        width = max(map(len, texts))
        tokens = self.tensor([[*text, *[-1] * (width - len(text))] for text in texts])
        return arena.step(arena.get_init_states(len(texts)), tokens, self.tensor([model_id] * len(texts)))

    @staticmethod
    def bits(tensor):
        return tensor.contiguous().view(torch.int32 if tensor.element_size() == 4 else torch.int16).cpu()

    def assert_same_bits(self, actual, expected):
        assert actual.dtype == expected.dtype
        torch.testing.assert_close(self.bits(actual), self.bits(expected), rtol=0, atol=0)

    def assert_matches_oracle(self, phrases, vocab_size, texts, *, alpha=1.0, eos_id=None, **options):
        """`advance`, `boost_` and `step` after each text, for a model that lies behind another."""
        oracle = Tree(phrases, vocab_size, **options)
        numbers = {node: n for n, node in enumerate(sorted(oracle.nodes, key=lambda node: (len(node), node)))}
        nodes = [oracle.longest(text) for text in texts]
        arena = self.arena(vocab_size)
        arena.add_model(BoostingTree.from_token_ids([[0, 0]], vocab_size), alpha=7.0)
        model_id = arena.add_model(BoostingTree.from_token_ids(phrases, vocab_size, **options), alpha)
        ids = self.tensor([model_id] * len(texts))
        states = self.states_after(arena, model_id, texts)
        assert states.tolist() == [numbers[node] for node in nodes]

        scores, next_states = arena.advance(states, ids, eos_id)
        expected = torch.tensor([score_row(oracle, node, alpha, eos_id) for node in nodes])
        self.assert_same_bits(scores, expected)
        expected_states = torch.zeros(len(texts), vocab_size, dtype=torch.int64)
        for token in {token for phrase in phrases for token in phrase} | ({eos_id} - {None}):
            expected_states[:, token] = torch.tensor(
                [numbers[next_node(oracle, u, token, eos_id)] for u in nodes]
            )
        assert torch.equal(next_states.cpu(), expected_states)

        logits = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
        boosted = arena.boost_(logits.to(self.device, copy=True), states, ids, eos_id)
        self.assert_same_bits(boosted, logits + expected)


def _check_bounds(monkeypatch):
    """The interpreter follows any pointer in silence. Make it raise for one outside the kernel's tensors."""
    from triton.runtime import interpreter

    from bystander.accelerated.launching import Launcher

    native, launch, extents = interpreter._interpreter, Launcher.__call__, []

    def launch_with_extents(self, rows, tiles, tensors, integers):
        storages = [tensor.untyped_storage() for tensor in tensors]
        extents[:] = [(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]
        launch(self, rows, tiles, tensors, integers)

    def checked(access, pointers_at, mask_at):
        def run(*arguments):
            addresses = arguments[pointers_at][arguments[mask_at].astype(bool)]
            # One access reads one tensor, so landing in a neighbour counts as out of bounds too.
            if addresses.size and not any(
                low <= addresses.min() <= addresses.max() < high for low, high in extents
            ):
                raise IndexError("out of bounds")
            return access(*arguments)

        return run

    monkeypatch.setattr(Launcher, "__call__", launch_with_extents)
    for name, places in {"load": (0, 1), "store": (0, 2), "atomic_rmw": (1, 3)}.items():
        monkeypatch.setattr(native, name, checked(getattr(native, name), *places))


@pytest.fixture(params=[pytest.param(("cpu", True), id="interpreter")] if _INTERPRETING else _BACKENDS)
def bench(request, monkeypatch):
    """Each backend in turn. The interpreter needs a process of its own, which test_kernels.py starts."""
    if "device-ops" in request.node.callspec.id:  # What a GPU without Triton runs, checked on a CPU.
        monkeypatch.setattr(torch_backend, "ops_for", lambda tensor: TorchOps(tensor.device))
    if _INTERPRETING:
        _check_bounds(monkeypatch)
    return Bench(*request.param)


@pytest.fixture
def overlapping_phrases():
    """Makes phrases cut from one short text, so that they share prefixes, suffixes and middles."""

    def make(seed, vocab_size, count=8, longest=7):
        rng = random.Random(seed)
        alphabet = rng.sample(range(vocab_size), min(vocab_size, rng.randint(1, 3)))
        text = rng.choices(alphabet, k=12)
        starts = rng.choices(range(len(text)), k=count)
        return [
            text[at : at + rng.randint(0, longest)] + rng.choices(alphabet, k=rng.randint(0, 1))
            for at in starts
        ]

    return make
