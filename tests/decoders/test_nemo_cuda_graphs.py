"""NeMo's label-looping loops, captured in CUDA graphs with our arena inside.

The loops come from NeMo's wheel and the networks are small tables, so a GPU machine needs no NeMo install.
Loading the wheel takes over the name `nemo`, so each test runs this file as a process of its own.
"""

import importlib
import json
import subprocess
import sys

import pytest
import torch

from benchmarks import upstream
from bystander.accelerated import BoostingTree, install_in_nemo
from bystander.harness import stand_ins

pytestmark = pytest.mark.download

VOCAB_SIZE, DURATIONS = 10, [0, 1, 2]
LISTS = [[[1, 2, 3], [4, 1]], [[2, 3], [3, 4, 5, 6]], [[7, 8, 9], [9, 0]]]


class Predictor(torch.nn.Embedding):
    """Remembers only the last label, so its state is a placeholder."""

    def predict(self, labels, state=None, **_):
        return self(labels), [labels.new_zeros(len(labels))]

    def initialize_state(self, like):
        return [like.new_zeros(len(like))]

    def clone_state(self, state):
        return state

    def batch_replace_states_all(self, **_):
        pass

    batch_replace_states_mask = batch_replace_states_all


class Joint(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.num_classes_with_blank = width
        self.bias = torch.nn.Parameter((torch.arange(width) == VOCAB_SIZE).float())
        self.project_encoder = self.project_prednet = torch.nn.Identity()

    def joint_after_projection(self, encoded, predicted):
        return (encoded + predicted + self.bias).unsqueeze(1)


def load_loops():
    nemo = upstream.load("nemo-toolkit==3.0.0")
    vars(sys.modules["nemo.core.utils.optional_libs"]).update(
        CUDA_PYTHON_AVAILABLE=torch.cuda.is_available(), cuda_python_required=lambda function: function
    )
    confidence = type("ConfidenceMethodMixin", (), {"_init_confidence_method": lambda self, **_: None})
    module = "nemo.collections.asr.parts.utils.asr_confidence_utils"
    with stand_ins(module, given={f"{module}.ConfidenceMethodMixin": confidence}):
        return nemo, importlib.import_module("nemo.collections.asr.parts.submodules.transducer_decoding")


def make_computer(loops, kind, device):
    torch.manual_seed(0)
    width = VOCAB_SIZE + 1 + (len(DURATIONS) if kind == "tdt" else 0)
    networks = (Predictor(VOCAB_SIZE + 1, width).to(device), Joint(width).to(device), VOCAB_SIZE)
    options = {"max_symbols_per_step": 3, "enable_per_stream_biasing": True}
    if kind == "tdt":
        return loops.GreedyBatchedTDTLabelLoopingComputer(*networks, DURATIONS, **options)
    return loops.GreedyBatchedRNNTLabelLoopingComputer(*networks, **options)


@torch.no_grad()
def stream(computer, decode, build, device):
    """Each chunk's tokens. Stream 0 has no list, stream 1 keeps its own, and stream 2 changes every chunk."""
    store, audio = computer.biasing_multi_model, torch.Generator().manual_seed(1)
    changing, kept = (store.add_model(build(phrases)) for phrases in LISTS[:2])
    state, chunks = None, []
    for chunk in range(6):
        if state is not None:
            store.remove_model(changing)
            changing = store.add_model(build(LISTS[chunk % 3]), alpha=0.5 * chunk)
            state.fusion_states_list[-1][2] = 0
        if hasattr(store, "reserve") and chunk == 2:
            store.compact()
            assert computer.state is not None, "the graphs must stay, and read the moved models"
        if hasattr(store, "reserve") and chunk == 4:
            store.reserve(models=4096, states=1 << 20, arcs=1 << 20)
            assert computer.state is None, "growth must have the graphs captured again"
        encoded = torch.randn(3, 9, computer.joint.num_classes_with_blank, generator=audio).to(device)
        lengths, model_ids = torch.tensor([[9, 7, 8], [-1, kept, changing]], device=device)
        hypotheses, state = decode(encoded, lengths, state, model_ids)
        rows = zip(hypotheses.transcript.tolist(), hypotheses.current_lengths.tolist(), strict=True)
        chunks.append([tokens[:length] for tokens, length in rows])
    return chunks


def main(device, *modes):
    nemo, loops = load_loops()
    results = {}
    for kind in ("rnnt", "tdt"):
        computer = make_computer(loops, kind, "cpu")
        computer.biasing_multi_model.use_triton = False
        expected = stream(
            computer, computer.torch_impl, lambda phrases: nemo.tree(phrases, VOCAB_SIZE), "cpu"
        )
        for mode in modes:
            computer = make_computer(loops, kind, device)
            arena = install_in_nemo(computer)
            if device == "cpu":  # On a GPU, NeMo's `.to` moves the buffers in the middle of its set-up.
                arena.to = lambda _, arena=arena: arena._apply(torch.clone)
            computer.force_cuda_graphs_mode(mode)
            actual = stream(
                computer,
                computer.cuda_graphs_impl,
                lambda phrases: BoostingTree.from_token_ids(phrases, VOCAB_SIZE, scoring="nemo"),
                device,
            )
            results[f"{kind} {mode}"] = (actual, expected)
    print(json.dumps(results))


@pytest.mark.parametrize(
    ("device", "modes"),
    [("cpu", ["no_graphs"]), pytest.param("cuda", ["no_while_loops", "full_graph"], marks=pytest.mark.gpu)],
)
def test_captured_loops_follow_adds_removals_compaction_and_growth(device, modes, root):
    run = subprocess.run(
        [sys.executable, "-m", "tests.decoders.test_nemo_cuda_graphs", device, *modes],
        cwd=root,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    results = json.loads(run.stdout.splitlines()[-1])
    assert len(results) == 2 * len(modes)
    for name, (actual, expected) in results.items():
        assert all(any(chunk[row] for chunk in expected) for row in range(3)), f"{name}: a silent stream"
        assert actual == expected, name


if __name__ == "__main__":
    main(*sys.argv[1:])
