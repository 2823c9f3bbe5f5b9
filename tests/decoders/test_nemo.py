"""Our arena inside real NeMo decoders, on tiny random networks, against NeMo's own store."""

import copy
import string
from types import SimpleNamespace

import pytest
import torch

from bystander.accelerated import BiasingArena, BoostingTree, install_in_nemo
from bystander.accelerated.phrases.tokenization import tokenize_phrases

pytestmark = pytest.mark.nemo

VOCAB_SIZE, HIDDEN, STREAMS, DURATIONS = 10, 16, 4, [0, 1, 2]
LISTS = [[[1, 2, 3], [4, 1]], [[2, 3], [3, 4, 5, 6]], [[7, 8, 9], [9, 0]], [[6, 5], [5, 5, 2]], [[8, 1, 7]]]
# Before each chunk: which streams start anew, and with which list. Stream 0 never has one. The removals
# take the front, the middle and the end of the store, while the other streams are in mid-utterance.
SCHEDULE = [{1: 0, 2: 1, 3: 2}, {}, {1: 3}, {3: None}, {3: 4}, {3: 0, 2: None}, {}, {2: 2}]
ARPA = """\\data\\
ngram 1=6
ngram 2=4
ngram 3=2

\\1-grams:
-1.5\t<unk>\t0
-99\t<s>\t-0.4
-0.9\t</s>\t0
-0.6\te\t-0.3
-0.7\tf\t-0.2
-0.8\tg\t-0.1

\\2-grams:
-0.2\t<s> e\t-0.15
-0.3\te f\t-0.25
-0.4\tf g\t0
-0.5\tg </s>\t0

\\3-grams:
-0.1\t<s> e f
-0.05\te f g

\\end\\
"""


@pytest.fixture(scope="module")
def nemo():
    from nemo.collections.asr import models, modules
    from nemo.collections.asr.parts import context_biasing
    from nemo.collections.asr.parts.context_biasing import biasing_multi_model, context_graph_universal
    from nemo.collections.asr.parts.submodules import ngram_lm, rnnt_beam_decoding, rnnt_greedy_decoding
    from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis
    from nemo.collections.common import tokenizers

    return SimpleNamespace(
        models=models,
        modules=modules,
        greedy=rnnt_greedy_decoding,
        beam=rnnt_beam_decoding,
        tokenizers=tokenizers,
        Hypothesis=Hypothesis,
        Tree=context_biasing.GPUBoostingTreeModel,
        TreeConfig=context_biasing.BoostingTreeModelConfig,
        Graph=context_graph_universal.ContextGraph,
        Store=biasing_multi_model.GPUBiasingMultiModel,
        Request=biasing_multi_model.BiasingRequestItemConfig,
        LanguageModel=ngram_lm.NGramGPULanguageModel,
    )


def networks(nemo, extra_outputs=0):
    torch.manual_seed(0)
    decoder = nemo.modules.RNNTDecoder({"pred_hidden": HIDDEN, "pred_rnn_layers": 1}, VOCAB_SIZE)
    sizes = {"encoder_hidden": HIDDEN, "pred_hidden": HIDDEN, "joint_hidden": HIDDEN, "activation": "relu"}
    joint = nemo.modules.RNNTJoint(sizes, VOCAB_SIZE, num_extra_outputs=extra_outputs)
    # So that the audio decides, and blanks and labels both occur.
    joint.joint_net[-1].weight.data *= 3
    joint.joint_net[-1].bias.data[VOCAB_SIZE] += 1
    return decoder.eval(), joint.eval()


def greedy_decoder(nemo, kind, **options):
    options = {"max_symbols_per_step": 3, "enable_per_stream_biasing": True} | options
    if kind == "rnnt":
        return nemo.greedy.GreedyBatchedRNNTInfer(*networks(nemo), VOCAB_SIZE, **options)
    return nemo.greedy.GreedyBatchedTDTInfer(
        *networks(nemo, len(DURATIONS)), VOCAB_SIZE, DURATIONS, **options
    )


def nemo_tree(nemo, phrases):
    graph = nemo.Graph(context_score=1.0, depth_scaling=2.0)
    graph.build(token_ids=phrases)
    return nemo.Tree.from_context_graph(graph, VOCAB_SIZE, final_eos_score=1.0)


def our_tree(phrases):
    return BoostingTree.from_token_ids(phrases, VOCAB_SIZE, scoring="nemo")


def stream(nemo, decoder, build, schedule=SCHEDULE):
    """For each stream, its tokens, frames and score after every chunk."""
    store, audio = decoder.decoding_computer.biasing_multi_model, torch.Generator().manual_seed(1)
    hypotheses = [nemo.Hypothesis.empty_with_biasing_cfg(nemo.Request()) for _ in range(STREAMS)]
    history = []
    for restarts in schedule:
        for row, chosen in restarts.items():
            hypotheses[row].biasing_cfg.remove_from_multi_model(store)
            model_id = (
                None if chosen is None else store.add_model(build(LISTS[chosen]), alpha=0.3 + 0.1 * row)
            )
            hypotheses[row] = nemo.Hypothesis.empty_with_biasing_cfg(nemo.Request(multi_model_id=model_id))
        (hypotheses,) = decoder(
            encoder_output=2 * torch.randn(STREAMS, HIDDEN, 7, generator=audio),
            encoded_lengths=torch.tensor([7, 5, 7, 6]),
            partial_hypotheses=hypotheses,
        )
        history.append(
            [([*map(int, h.y_sequence)], [*map(int, h.timestamp)], float(h.score)) for h in hypotheses]
        )
    return list(zip(*history, strict=True))


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
@pytest.mark.parametrize("builder", ["nemo", "ours"])
def test_hypotheses_equal_nemos_while_lists_come_and_go(nemo, kind, builder):
    expected = stream(nemo, greedy_decoder(nemo, kind), lambda phrases: nemo_tree(nemo, phrases))
    decoder = greedy_decoder(nemo, kind)
    arena = install_in_nemo(decoder)
    actual = stream(
        nemo, decoder, our_tree if builder == "ours" else lambda phrases: nemo_tree(nemo, phrases)
    )
    assert decoder.decoding_computer.biasing_multi_model is arena
    assert actual == expected

    plain = stream(
        nemo, greedy_decoder(nemo, kind, enable_per_stream_biasing=False), None, [{}] * len(SCHEDULE)
    )
    assert plain[0][-1][0], "the unboosted stream decoded nothing"
    assert actual[0] == plain[0]
    assert all(actual[row][1][0] != plain[row][1][0] for row in (1, 2, 3)), "a list changed no token"


def test_growth_drops_the_decoders_captured_graphs(nemo):
    computer = greedy_decoder(nemo, "rnnt").decoding_computer
    computer.full_graph = "captured with NeMo's store"
    arena = install_in_nemo(computer)
    assert computer.full_graph is None
    computer.full_graph = "captured before growth"
    arena.reserve(models=10_000)
    assert computer.full_graph is None


def test_an_arena_without_triton_keeps_cuda_graphs_off(nemo):
    computer = greedy_decoder(nemo, "rnnt").decoding_computer
    computer.allow_cuda_graphs = True
    computer.force_cuda_graphs_mode("no_while_loops")
    install_in_nemo(computer, use_triton=False)
    computer.maybe_enable_cuda_graphs()
    assert computer.cuda_graphs_mode is None


def test_live_lists_are_not_thrown_away(nemo):
    decoder = greedy_decoder(nemo, "rnnt")
    for _ in range(2):  # First over NeMo's store, then over ours.
        store = decoder.decoding_computer.biasing_multi_model
        model_id = store.add_model(nemo_tree(nemo, LISTS[0]))
        with pytest.raises(ValueError, match="already holds phrase lists"):
            install_in_nemo(decoder)
        assert decoder.decoding_computer.biasing_multi_model is store
        store.remove_model(model_id)
        assert install_in_nemo(decoder) is not store


def test_decoders_that_take_no_lists_are_refused(nemo):
    frame_looping = greedy_decoder(nemo, "rnnt", loop_labels=False, enable_per_stream_biasing=False)
    beam = nemo.beam.BeamBatchedRNNTInfer(*networks(nemo), VOCAB_SIZE, beam_size=2)
    for decoder in (frame_looping, beam, "a model's name"):
        with pytest.raises(TypeError, match="'greedy_batch'"):
            install_in_nemo(decoder)


def test_an_ngram_language_model_keeps_nemos_bits(nemo, tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA)
    language_model = nemo.LanguageModel.from_arpa(tmp_path / "lm.arpa", VOCAB_SIZE)
    states, results = torch.arange(language_model.num_states), []
    for store in (nemo.Store(VOCAB_SIZE), BiasingArena(VOCAB_SIZE)):
        first, model_id = (store.add_model(language_model, alpha=alpha) for alpha in (1.0, 0.3))
        store.remove_model(first)
        scores, next_states = store.advance(states, torch.full_like(states, model_id))
        starts = [store.get_init_states(2, bos=bos).tolist() for bos in (True, False)]
        results.append((scores.detach().view(torch.int32).tolist(), next_states.tolist(), starts))
    assert results[1] == results[0]


@pytest.fixture(scope="module")
def tokenizer_folder(tmp_path_factory):
    import sentencepiece

    folder = tmp_path_factory.mktemp("tokenizer")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([string.ascii_lowercase]),
        model_prefix=folder / "tokenizer",
        model_type="char",
        minloglevel=2,
    )
    (folder / "vocab.txt").write_text("\n".join(string.ascii_lowercase))
    return folder


def test_nemos_tokenizers_spell_phrases_and_report_unknown_ones(nemo, tokenizer_folder):
    pieces = nemo.tokenizers.SentencePieceTokenizer(str(tokenizer_folder / "tokenizer.model"))
    aggregate = nemo.tokenizers.AggregateTokenizer({"en": pieces, "es": pieces})
    oslo, size = pieces.text_to_ids("oslo"), pieces.vocab_size
    assert tokenize_phrases(["Oslo"], pieces) == ([oslo], [1.0], size)
    shifted = [size + token for token in oslo]
    assert tokenize_phrases(["Oslo"], aggregate, language="es") == ([shifted], [1.0], 2 * size)
    for tokenizer, language in [(pieces, None), (aggregate, "es")]:
        with pytest.raises(ValueError, match="'東京'"):
            BoostingTree.from_phrases(["Oslo", "東京"], tokenizer, language=language)
    with pytest.raises(ValueError, match=r"one of \['en', 'es'\]"):
        BoostingTree.from_phrases(["Oslo"], aggregate)


def speech_model(nemo, tokenizer_folder):
    from omegaconf import OmegaConf

    def module(name, **options):
        return {"_target_": f"nemo.collections.asr.modules.{name}", **options}

    sizes = {"encoder_hidden": HIDDEN, "pred_hidden": HIDDEN, "joint_hidden": HIDDEN, "activation": "relu"}
    config = {
        "sample_rate": 16_000,
        "tokenizer": {"dir": str(tokenizer_folder), "type": "bpe"},
        "model_defaults": {"enc_hidden": HIDDEN, "pred_hidden": HIDDEN},
        "preprocessor": module("AudioToMelSpectrogramPreprocessor", features=16),
        "encoder": module("ConformerEncoder", feat_in=16, n_layers=1, d_model=HIDDEN),
        "decoder": module("RNNTDecoder", prednet={"pred_hidden": HIDDEN, "pred_rnn_layers": 1}),
        "joint": module("RNNTJoint", jointnet=sizes),
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 2}},
    }
    torch.manual_seed(0)
    return nemo.models.EncDecRNNTBPEModel(OmegaConf.create(config)).eval()


def test_a_whole_model_transcribes_with_our_trees_and_with_nemos_requests(nemo, tokenizer_folder):
    model = speech_model(nemo, tokenizer_folder)
    audio = list(torch.randn(3, 8_000))
    plain = model.transcribe(audio, verbose=False)

    arena = install_in_nemo(model)
    model_id = arena.add_model(BoostingTree.from_phrases(["Oslo"], model.tokenizer), alpha=5.0)
    requests = [
        nemo.Request(multi_model_id=model_id, auto_manage_multi_model=False),
        nemo.Request(nemo.TreeConfig(key_phrases_list=["lima"]), boosting_model_alpha=5.0),
        nemo.Request(),
    ]
    starts = [nemo.Hypothesis.empty_with_biasing_cfg(request) for request in requests]
    texts = [
        hypothesis.text for hypothesis in model.transcribe(audio, partial_hypothesis=starts, verbose=False)
    ]

    assert [("oslo" in text, "lima" in text) for text in texts] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert texts[2] == plain[2].text
    assert copy.deepcopy(model.decoding).decoding.decoding_computer.biasing_multi_model.has_models()
    arena.remove_model(model_id)
    assert not arena.has_models()
