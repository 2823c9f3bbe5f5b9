"""The processor inside real `generate` calls, against the oracle reading each row's whole history."""

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor
from bystander.reference.arena.scoring import score_row
from bystander.reference.arena.tree import Tree

TOKENIZER_SIZE, WIDTH, PAD, EOS = 12, 16, 0, [1, 14]
LISTS = [[[2, 3, 4, 5], [3, 4, 6], [7]], None, [[8, 9], [8, 9, 10, 11, 2], [9, 10, 3], [5, 5, 5]]]
PROMPTS = [[PAD, PAD, 2, 3], [6, 7, 8, 9], [PAD, 4, 15, 8]]
STRATEGIES = {
    "greedy": ({}, 1),
    "sampling": ({"do_sample": True, "top_k": 6, "num_return_sequences": 2}, 2),
    "beams": ({"num_beams": 4, "num_return_sequences": 2}, 4),
    "sampled-beams": ({"num_beams": 3, "do_sample": True}, 3),
    "other-processors": ({"no_repeat_ngram_size": 2, "suppress_tokens": [4], "min_new_tokens": 5}, 1),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def trees(lists=LISTS, vocab_size=TOKENIZER_SIZE, **options):
    return [None if one is None else BoostingTree.from_token_ids(one, vocab_size, **options) for one in lists]


def oracle(lists=LISTS, alpha=1.0, **options):
    def process(input_ids, scores):
        boosted = scores.clone()
        for row, history in enumerate(input_ids.tolist()):
            if (phrases := lists[row * len(lists) // len(input_ids)]) is not None:
                tree = Tree(phrases, scores.shape[1], **options)
                boosted[row] += torch.tensor(score_row(tree, tree.longest(history), alpha)).to(scores.device)
        return boosted

    return process


def language_model(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": WIDTH, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.4}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1)
    ).eval()


def generate(model, processor, prompts=PROMPTS, **options):
    input_ids = torch.as_tensor(prompts, device=model.device)
    torch.manual_seed(1)
    return model.generate(
        input_ids,
        attention_mask=(input_ids != PAD).long(),
        logits_processor=[processor] if processor else [],
        **{"max_new_tokens": 12, "pad_token_id": PAD, "eos_token_id": EOS} | options,
        return_dict_in_generate=True,
        output_scores=True,
        output_logits=True,
    )


def assert_same(actual, expected):
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert torch.equal(torch.stack(actual.scores), torch.stack(expected.scores))
    assert torch.equal(torch.stack(actual.logits), torch.stack(expected.logits))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_generation_equals_the_oracles_and_an_unlisted_row_is_untouched(strategy, device):
    (options, rows_per_input), model = STRATEGIES[strategy], language_model().to(device)
    boosted = generate(
        model, PhraseBoostingLogitsProcessor(trees(), alpha=0.7, num_beams=rows_per_input), **options
    )
    assert_same(boosted, generate(model, oracle(alpha=0.7), **options))

    def by_input(output):
        texts = [
            [token for token in row if token != PAD and token not in EOS] for row in output.sequences.tolist()
        ]
        each = len(texts) // len(PROMPTS)
        return [texts[start : start + each] for start in range(0, len(texts), each)]

    with_lists, plain = by_input(boosted), by_input(generate(model, None, **options))
    assert with_lists[1] == plain[1]
    assert with_lists != plain


@pytest.mark.filterwarnings("ignore:a phrase has the score")
def test_a_phrase_begun_in_a_padded_prompt_is_finished():
    output = generate(language_model(), PhraseBoostingLogitsProcessor(trees([[[2, 3, 4, 5]]])[0], alpha=20))
    assert output.sequences[0, :6].tolist() == [PAD, PAD, 2, 3, 4, 5]


def test_one_processor_serves_later_calls_of_any_shape():
    model, processor = language_model(), PhraseBoostingLogitsProcessor(trees()[0])
    first = generate(model, processor, eos_token_id=None).sequences
    # The second prompt is what one more step of the first call would see; the third only has its length.
    for prompts, options in [(first, {}), (first.flip(1), {}), ([[2]], {"num_beams": 5}), (PROMPTS, {})]:
        expected = generate(model, oracle(LISTS[:1]), prompts, **options)
        assert_same(generate(model, processor, prompts, **options), expected)


def test_speculative_decoding_gives_greedy_tokens_though_it_rewinds():
    model, processor = language_model(), PhraseBoostingLogitsProcessor(trees()[2], alpha=0.7)
    assisted = generate(model, processor, PROMPTS[1:2], assistant_model=language_model(seed=5))
    assert (
        assisted.sequences.tolist()
        == generate(model, oracle(LISTS[2:], 0.7), PROMPTS[1:2]).sequences.tolist()
    )


def test_a_prompt_of_embeddings_starts_with_no_tokens():
    options = {"inputs_embeds": torch.ones(3, 2, 16), "max_new_tokens": 6, "pad_token_id": PAD}
    model = language_model()
    boosted = model.generate(**options, logits_processor=[PhraseBoostingLogitsProcessor(trees())])
    assert boosted.tolist() == model.generate(**options, logits_processor=[oracle()]).tolist()


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=60, deadline=None)
@given(data=st.data(), scoring=st.sampled_from(["exact", "nemo"]), length=st.integers(0, 9))
def test_any_history_scores_as_in_the_oracle(data, scoring, length, device):
    phrases = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), max_size=4)
    lists = data.draw(st.lists(st.none() | phrases, min_size=1, max_size=3))
    tokens = st.lists(st.sampled_from([0, 1, 2, 0, 1, 4]), min_size=length, max_size=length)
    input_ids = torch.tensor([data.draw(tokens) for _ in lists], dtype=torch.long, device=device)
    scores = torch.linspace(-3, 3, len(lists) * 5, device=device).reshape(-1, 5)
    boosted = PhraseBoostingLogitsProcessor(trees(lists, 3, scoring=scoring), alpha=1.5)(input_ids, scores)
    assert torch.equal(boosted, oracle(lists, 1.5, scoring=scoring)(input_ids, scores))


def test_placeholders_outside_the_vocabulary_may_stand_in_a_prompt():
    processor, zeros = PhraseBoostingLogitsProcessor(trees()[0]), torch.zeros(1, WIDTH)
    expected = oracle(LISTS[:1])(torch.tensor([[2, 3]]), zeros)
    assert torch.equal(processor(torch.tensor([[-200, 99, 2, 3]]), zeros), expected)


def test_every_end_of_text_and_every_column_past_the_tokenizer_takes_the_bonus_back():
    processor, zeros = PhraseBoostingLogitsProcessor(trees([[[2, 3]]]), alpha=2.0), torch.zeros(1, WIDTH)
    assert processor(torch.tensor([[9]]), zeros)[0, 2] == 2.0
    assert processor(torch.tensor([[9, 2]]), zeros)[0, [*EOS, WIDTH - 1]].tolist() == [-2.0] * 3
    assert processor(torch.tensor([[2, 3]]), zeros)[0, EOS].tolist() == [0.0] * 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_banned_tokens_stay_banned_and_the_input_is_not_written(dtype, device):
    scores = torch.full((3, WIDTH), -0.0, dtype=dtype, device=device)
    scores[:, 4] = -torch.inf
    before = scores.clone()
    boosted = PhraseBoostingLogitsProcessor(trees())(torch.tensor(PROMPTS, device=device), scores)
    assert torch.equal(boosted.isinf(), before.isinf())
    assert torch.equal(boosted[1].view(torch.uint8), before[1].view(torch.uint8))
    assert torch.equal(scores, before)


def test_logits_narrower_than_the_tokenizer_need_only_hold_the_phrases():
    input_ids, scores = torch.tensor([[2]]), torch.zeros(1, 8)
    boosted = PhraseBoostingLogitsProcessor(trees()[0])(input_ids, scores)
    assert torch.equal(boosted, oracle(LISTS[:1])(input_ids, scores))
    with pytest.raises(ValueError, match="11"):
        PhraseBoostingLogitsProcessor(trees()[2])(input_ids, scores)


def test_rows_are_never_guessed_onto_lists():
    processor = PhraseBoostingLogitsProcessor(trees()[:2], num_beams=4)
    with pytest.raises(ValueError, match="got 4 rows for 2 phrase lists and num_beams=4"):
        generate(language_model(), processor, PROMPTS[:1], num_beams=4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"trees": ["Oslo"]}, TypeError, r"trees\[0\].*from_phrases"),
        ({"trees": "Oslo"}, TypeError, "got str"),
        ({"trees": []}, ValueError, "trees is empty"),
        ({"trees": [None], "alpha": float("nan")}, ValueError, "alpha"),
        ({"trees": [None], "num_beams": 0}, ValueError, "num_beams"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        PhraseBoostingLogitsProcessor(**arguments)


@pytest.mark.gpu
def test_a_warm_call_never_waits_for_the_device():
    processor = PhraseBoostingLogitsProcessor(trees())
    input_ids, scores = torch.tensor(PROMPTS, device="cuda"), torch.zeros(3, WIDTH, device="cuda")
    expected = processor(input_ids, scores)
    torch.cuda.set_sync_debug_mode("error")
    try:
        boosted = processor(input_ids, scores)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(boosted, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scoring", ["exact", "nemo"])
def test_a_list_strong_enough_to_loop_gets_a_warning_with_the_alpha_that_ends_it(scoring):
    def scored(*scores):
        return BoostingTree.from_token_ids([[2, 3, 4], [2]], WIDTH, scores=scores, scoring=scoring)

    with pytest.warns(UserWarning, match=r"the score 20 and alpha is 1, .* alpha=0\.05$"):
        PhraseBoostingLogitsProcessor([scored(1, 1), None, scored(20, -3)])
    with pytest.warns(UserWarning, match="the score 1 and alpha is 20, .* alpha=1$"):
        PhraseBoostingLogitsProcessor(scored(1, 1), alpha=20)
    PhraseBoostingLogitsProcessor(scored(20, 20), alpha=0.05)
    PhraseBoostingLogitsProcessor(scored(2, 2), alpha=2)
    PhraseBoostingLogitsProcessor([scored(-20, -20), BoostingTree.from_token_ids([], WIDTH), None])
