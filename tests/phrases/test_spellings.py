"""What each spelling of a phrase earns, with small tokenizers shaped like the real ones, and with those."""

import functools
import json
import string
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers

from bystander.accelerated import BiasingArena, BoostingTree
from bystander.accelerated.phrases.tokenization import tokenize_phrases

SCORINGS = [
    {},
    {"depth_scaling": 0.5},
    {"scoring": "nemo"},
    {"scoring": "nemo", "uniform_weights": True},
]
pretrained = functools.cache(transformers.AutoTokenizer.from_pretrained)


def small_or(*names):
    return ["small", *(pytest.param(name, marks=pytest.mark.download) for name in names)]


@pytest.fixture(scope="module", params=small_or("openai/whisper-tiny", "openai-community/gpt2"))
def byte_level(request):
    """` London` is one token, and ` london` is several."""
    if request.param != "small":
        return pretrained(request.param)
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(
        ["in London", 'a., a.? a." a.) a!, a++,'], min_frequency=1, show_progress=False
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str())
    )


@pytest.fixture(scope="module", params=small_or("google-t5/t5-small"))
def unigram(request):
    """`Zentrix` starts with `▁Zen`, and `zentrix` with a bare `▁`."""
    if request.param != "small":
        return pretrained(request.param)
    pieces = ["<unk>", "▁", "▁Zen", "▁Ing", "ing", *string.ascii_letters]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")


@pytest.fixture(scope="module", params=small_or("facebook/wav2vec2-base-960h"))
def characters(request, tmp_path_factory):
    if request.param != "small":
        return pretrained(request.param)
    vocabulary = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    path = tmp_path_factory.mktemp("ctc") / "vocab.json"
    path.write_text(json.dumps({token: index for index, token in enumerate(vocabulary)}))
    return transformers.Wav2Vec2CTCTokenizer(str(path))


class Listed:
    """A phrase list in an arena."""

    def __init__(self, phrases, tokenizer, **options):
        self.tokenizer, self.arena = tokenizer, BiasingArena(len(tokenizer))
        tree = BoostingTree.from_phrases(phrases, tokenizer, **options)
        self.ids = torch.tensor([self.arena.add_model(tree)])

    def steps(self, tokens):
        states = self.arena.get_init_states(1)
        for token in tokens:
            scores, next_states = self.arena.advance(states, self.ids)
            states = next_states[:, token]
            yield scores[0, token].item()

    def earns(self, text):
        """A last word that is in no phrase takes back the bonus of an unfinished match."""
        return sum(self.steps(self.tokenizer.encode(text + " QQ", add_special_tokens=False)))


def test_another_case_earns_what_the_written_one_does(byte_level):
    listed = Listed(["London"], byte_level)
    assert len(byte_level.tokenize(" london")) > len(byte_level.tokenize(" London")) == 1
    assert listed.earns(" London") == 1
    assert 0.9999 < listed.earns(" london") <= 1


@pytest.mark.parametrize("options", SCORINGS, ids=str)
@pytest.mark.parametrize("score", [0.1, 1, 7.3])
def test_no_derived_form_earns_more_than_the_written_one(byte_level, score, options):
    listed = Listed({"London": score}, byte_level, **options)
    written = listed.earns(" London")
    assert written == pytest.approx(score)
    assert 0 <= listed.earns(" london") <= written
    assert 0 <= listed.earns("london") <= written


def test_no_derived_form_loses_more_than_the_written_one(byte_level):
    listed = Listed({"London": -2}, byte_level)
    assert listed.earns(" London") == -2
    assert -2 <= listed.earns(" london") < -1.9999


def test_a_list_in_capitals_does_not_favour_lower_case(byte_level):
    listed = Listed(["LONDON"], byte_level)
    assert 0 < listed.earns(" london") <= listed.earns(" London") == 1


@pytest.mark.parametrize("others", [[], ["Oslo"]], ids=["alone", "with lower case"])
@pytest.mark.parametrize(
    ("written", "ordinary"),
    [
        ("LOWE'S", "Lowe's"),
        ("BANK OF AMERICA", "Bank of America"),
        ("o'brien", "O'Brien"),
        ("O'BRIEN'S", "O'Brien's"),
        ("tom's diner", "Tom's Diner"),
        ("Lowe\u2019s", "Lowe's"),
        ("mcdonald's", "McDonald's"),
        ("jean-luc picard", "Jean-Luc Picard"),
        ("STRATFORD-UPON-AVON", "Stratford-upon-Avon"),
        ("ludwig van beethoven", "Ludwig van Beethoven"),
        ("dick van dyke", "Dick Van Dyke"),
        ("j.k. rowling", "J.K. Rowling"),
        ("IBM WATSON", "IBM Watson"),
        ("NEW YORK", "New York"),
        ("HENRY VIII", "Henry VIII"),
        ("21ST CENTURY FOX", "21st Century Fox"),
        ("vitamin a", "Vitamin A"),
        ("émile zola", "Émile Zola"),
        ("NIKE", "Nike"),
        ("İSTANBUL", "İstanbul"),
        ("İZMİR LİMANI", "İzmir Liman\u0131"),
        ("İSTANBUL AIRPORT", "İstanbul Airport"),
        ("F.B.I. agent", "FBI agent"),
    ],
)
def test_the_ordinary_spelling_of_a_name_is_boosted(byte_level, written, ordinary, others):
    listed = Listed([written, *others], byte_level)
    assert listed.earns(ordinary) > 0.99
    assert listed.earns(" " + ordinary) > 0.99


def test_a_dotted_capital_i_is_lowered_to_a_plain_i(byte_level):
    assert Listed(["İstanbul"], byte_level).earns(" istanbul") > 0.99


@pytest.mark.parametrize("score", [1, -2])
@pytest.mark.parametrize("phrase", ["Washington D.C.", "Yahoo!", "C++", "London"])
def test_a_phrase_earns_the_same_before_any_mark(byte_level, phrase, score):
    listed = Listed({phrase: score}, byte_level)
    usual = min(listed.earns(phrase), listed.earns(" " + phrase), key=abs)
    for mark in [",", ".", "?", '"', ")", '",', "'s"]:
        assert listed.earns(f" {phrase}{mark}") == pytest.approx(usual, rel=1e-4), mark


def test_capitals_are_meant_in_a_list_that_has_lower_case(byte_level):
    listed = Listed(["US", "WHO", "AIDS", "IT desk", "Oslo"], byte_level)
    for text in [" us", "us", " Us", " who", " Who", " aids", " it desk", " It Desk"]:
        assert listed.earns(text) == pytest.approx(0, abs=1e-5), text
    for text in [" US", " WHO", " AIDS", " IT Desk"]:
        assert listed.earns(text) > 0.99, text


def test_a_list_of_capitals_alone_says_nothing_about_case(byte_level):
    listed = Listed(["HEY ROBOT", "WHO"], byte_level)
    for text in [" hey robot", "Hey robot", " who", " Who"]:
        assert listed.earns(text) > 0.99, text


def test_no_derived_form_boosts_the_bare_word_start(unigram):
    listed = Listed({"Zentrix": 5}, unigram)
    assert unigram.tokenize("zentrix")[0] == "▁"
    assert list(listed.steps([unigram.convert_tokens_to_ids("▁")])) == [0]
    assert 0 < listed.earns("zentrix") <= listed.earns("Zentrix")


def test_a_form_without_its_word_start_pays_inside_no_other_form_or_ending(unigram):
    assert Listed({"Zentrix": 5, "zentrix": 0}, unigram).earns("zentrix") == 0
    assert unigram.tokenize("ing") == ["▁", "ing"]
    assert list(Listed(["Ing"], unigram).steps([unigram.convert_tokens_to_ids("ing")])) == [0]


def test_the_bare_word_start_is_known_in_nemos_tokenizers_too(unigram):
    """Stand-ins with NeMo's method names. An aggregate tokenizer shifts each language's ids."""
    size = len(unigram)
    part = SimpleNamespace(
        text_to_ids=lambda text: unigram.encode(text, add_special_tokens=False),
        ids_to_tokens=unigram.convert_ids_to_tokens,
        vocab_size=size,
    )
    aggregate = SimpleNamespace(
        tokenizers_dict={"es": part},
        token_id_offset={"es": size},
        text_to_ids=lambda text, _: [size + token for token in part.text_to_ids(text)],
        vocab_size=2 * size,
    )
    expected = [part.text_to_ids("Zentrix"), part.text_to_ids("zentrix")[1:]]
    assert tokenize_phrases(["Zentrix"], part).token_ids == expected
    shifted = [[size + token for token in form] for form in expected]
    assert tokenize_phrases(["Zentrix"], aggregate, language="es").token_ids == shifted


def test_the_bar_between_words_of_a_ctc_vocabulary_is_text(characters):
    tokens = characters.convert_tokens_to_ids(list("MOOSE|JAW"))
    expected = BoostingTree.from_token_ids([tokens], len(characters))
    arena = BiasingArena(len(characters))
    arena.add_model(expected)
    listed = Listed(["Moose Jaw"], characters)
    torch.testing.assert_close(listed.arena.state_dict(), arena.state_dict(), rtol=0, atol=0)
    assert min(listed.steps(tokens)) == 1
    for phrase in ["|", "MOOSE<pad>JAW"]:
        with pytest.raises(ValueError, match="special token"):
            Listed([phrase], characters, variants=False)
