"""Phrase lists as people write them: reading files, and spelling text in a tokenizer's ids."""

from .phrase import Phrase
from .reading import read_phrases

__all__ = ["Phrase", "read_phrases"]
