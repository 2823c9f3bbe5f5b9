"""One face for transformers, SentencePiece and NeMo tokenizers, known by shape so that none is imported."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Speller(NamedTuple):
    encode: Callable[[str], list[int]]
    vocab_size: int
    unspoken_ids: frozenset[int]
    """The unknown token and the control tokens: a phrase that holds one would boost what is not text."""
    piece: Callable[[int], Any]
    """A token as its vocabulary writes it."""
    word_delimiter: str = " "

    def is_word_start(self, token: int) -> bool:
        """Whether the token is the mark before a word and nothing more."""
        return self.piece(token) in ("\N{LOWER ONE EIGHTH BLOCK}", "\u0120", self.word_delimiter)


def speller_for(tokenizer: Any, language: str | None) -> Speller:
    if hasattr(tokenizer, "tokenizers_dict"):
        return _nemo_aggregate(tokenizer, language)
    if language is not None:
        raise ValueError(f"language={language!r} is only for NeMo's aggregate tokenizers; leave it out")
    if hasattr(tokenizer, "text_to_ids"):
        vocab_size = getattr(tokenizer, "vocab_size", None) or len(tokenizer.vocab)
        return Speller(
            tokenizer.text_to_ids, vocab_size, _nemo_unknown_ids(tokenizer), _nemo_piece(tokenizer)
        )
    if hasattr(tokenizer, "get_piece_size"):
        return Speller(
            lambda text: tokenizer.encode(
                text, out_type=int, add_bos=False, add_eos=False, enable_sampling=False
            ),
            tokenizer.get_piece_size(),
            frozenset([tokenizer.unk_id()]),
            tokenizer.id_to_piece,
        )
    if hasattr(tokenizer, "all_special_ids"):
        # A CTC tokenizer, such as wav2vec2's, counts the `|` between words among its special tokens.
        delimiter_id = getattr(tokenizer, "word_delimiter_token_id", None)
        if delimiter_id is not None and delimiter_id == tokenizer.unk_token_id:  # The vocabulary lacks it.
            delimiter_id = None
        return Speller(
            lambda text: tokenizer.encode(text, add_special_tokens=False),
            len(tokenizer),
            frozenset(tokenizer.all_special_ids) - {delimiter_id},
            tokenizer.convert_ids_to_tokens,
            " " if delimiter_id is None else tokenizer.convert_ids_to_tokens(delimiter_id),
        )
    hint = "; pass its .tokenizer" if hasattr(tokenizer, "tokenizer") else ""
    raise TypeError(
        f"expected a transformers, SentencePiece or NeMo tokenizer, got {type(tokenizer).__name__}{hint}"
    )


def _nemo_aggregate(tokenizer: Any, language: str | None) -> Speller:
    parts = tokenizer.tokenizers_dict
    if language not in parts:
        raise ValueError(f"this tokenizer needs language= set to one of {list(parts)}, got {language!r}")
    offset = tokenizer.token_id_offset[language]
    return Speller(
        lambda text: tokenizer.text_to_ids(text, language),
        tokenizer.vocab_size,
        frozenset(offset + token for token in _nemo_unknown_ids(parts[language])),
        lambda token: _nemo_piece(parts[language])(token - offset),
    )


def _nemo_piece(tokenizer: Any) -> Callable[[int], Any]:
    if not hasattr(tokenizer, "ids_to_tokens"):
        return lambda _: None
    return lambda token: next(iter(tokenizer.ids_to_tokens([token])), None)


def _nemo_unknown_ids(tokenizer: Any) -> frozenset[int]:
    try:
        unknown = tokenizer.unk_id
    except (AttributeError, ValueError):  # NeMo's character tokenizer raises when it has no unknown token.
        return frozenset()
    return frozenset() if unknown is None else frozenset([unknown])
