import io
import string

import pytest
import sentencepiece
import tokenizers
import torch
import transformers

from bystander.accelerated import BiasingArena, BoostingTree, Phrase, read_phrases
from bystander.accelerated.phrases.tokenization import tokenize_phrases

CORPUS = [
    "new york is in New York",
    "New york and new polish Polish",
    "york iPhone iphone",
    string.ascii_letters,
]


@pytest.fixture(scope="module")
def byte_level():
    """Like Whisper's and GPT-2's: the space before a word is part of its first token."""
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(CORPUS, min_frequency=1, special_tokens=["<s>", "</s>"], show_progress=False)
    backend = tokenizers.Tokenizer.from_str(trained.to_str())
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def train_sentencepiece(corpus, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus), model_writer=model, model_type="char", minloglevel=2, **options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.fixture(scope="module")
def lower_case_pieces():
    return train_sentencepiece([string.ascii_lowercase])


def forms(phrases, tokenizer, **options):
    spelled = tokenize_phrases(phrases, tokenizer, **options)
    return sorted(zip(map(tokenizer.decode, spelled.token_ids), spelled.scores, strict=True))


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        ("new york", ["new york", "New york", "New York"]),
        ("New York", ["New York", "new york"]),
        ("iPhone", ["iPhone", "iphone"]),
        (" new\xa0 york ", ["new york", "New york", "New York"]),
    ],
)
def test_each_letter_case_comes_with_and_without_a_leading_space(byte_level, text, cases):
    expected = sorted(space + case for case in cases for space in ("", " "))
    assert [form for form, _ in forms([text], byte_level)] == expected


def test_a_space_that_is_its_own_token_does_not_make_the_phrase_pay_twice(byte_level):
    assert forms(["42"], byte_level) == [("42", 1.0)]


def test_without_variants_the_text_is_taken_as_written(byte_level):
    assert forms(["New York", " york"], byte_level, variants=False) == [(" york", 1.0), ("New York", 1.0)]


def test_a_written_form_keeps_its_own_score(byte_level):
    expected = [(" Polish", 3), (" polish", -2), ("Polish", 3), ("polish", -2)]
    assert forms({"Polish": 3, "polish": -2}, byte_level) == expected


def test_only_a_missing_score_takes_the_default(byte_level):
    phrases = ["1", Phrase("2"), Phrase("3", 0.0)]
    assert forms(phrases, byte_level, default_score=4.0) == [("1", 4.0), ("2", 4.0), ("3", 0.0)]


def test_a_one_case_vocabulary_gets_the_case_it_has(lower_case_pieces):
    assert forms(["New York"], lower_case_pieces) == [("new york", 1.0)]
    assert forms(["New York"], train_sentencepiece([string.ascii_uppercase])) == [("NEW YORK", 1.0)]


def test_in_a_one_case_vocabulary_too_a_written_form_keeps_its_own_score(lower_case_pieces):
    assert forms({"Polish": 3, "polish": -2}, lower_case_pieces) == [("polish", -2)]


def test_every_phrase_that_cannot_be_spelled_is_named(lower_case_pieces):
    phrases = ["oslo", "東京", "zoë", " "]
    with pytest.raises(ValueError, match=r"for '東京', 'zoë', ' '; respell"):
        BoostingTree.from_phrases(phrases, lower_case_pieces)
    with pytest.warns(UserWarning, match="'東京', 'zoë', ' '; they are left out"):
        assert forms(phrases, lower_case_pieces, skip_unknown=True) == [("oslo", 1.0)]


def test_text_never_boosts_a_special_token(byte_level):
    with pytest.raises(ValueError, match="special token, for 'the end</s>'"):
        tokenize_phrases(["the end</s>"], byte_level, variants=False)


@pytest.mark.parametrize(
    ("phrases", "options", "error", "message"),
    [
        ("names.txt", {}, TypeError, "read_phrases"),
        ([[1, 2]], {}, TypeError, r"string or a Phrase, got \[1, 2\]"),
        ({"york": float("nan")}, {}, ValueError, "'york' must be a finite number"),
        ({"york": "2"}, {}, ValueError, "'york' must be a finite number"),
        (["york"], {"vocab_size": 5}, ValueError, "'york' holds token"),
        (["york"], {"language": "en"}, ValueError, "aggregate"),
    ],
)
def test_bad_arguments_name_their_cause(byte_level, phrases, options, error, message):
    with pytest.raises(error, match=message):
        BoostingTree.from_phrases(phrases, byte_level, **options)


def test_a_model_name_is_no_tokenizer():
    with pytest.raises(TypeError, match="NeMo tokenizer, got str"):
        BoostingTree.from_phrases(["york"], "openai/whisper-tiny")


def test_a_file_becomes_a_tree_that_pays_for_the_spoken_phrase(byte_level, tmp_path):
    (tmp_path / "names.txt").write_text("NEW YORK :2\n")
    tree = BoostingTree.from_phrases(read_phrases(tmp_path / "names.txt"), byte_level)
    arena = BiasingArena(len(byte_level))
    model_ids, states, total = torch.tensor([arena.add_model(tree)]), arena.get_init_states(1), 0.0
    assert len(byte_level.tokenize(" New York")) == 2
    for token in byte_level.encode("york is in New York and", add_special_tokens=False):
        scores, next_states = arena.advance(states, model_ids)
        total, states = total + scores[0, token].item(), next_states[:, token]
    assert total == pytest.approx(2 * 3.693147)  # Twice the worth of two tokens: 1 + (2 + ln 2).
