"""A phrase, and the one normal form of its text."""

import unicodedata
from dataclasses import dataclass

# Soft hyphen, zero-width space, direction marks, word joiner and byte-order mark: unseen in an editor, yet
# they change the tokens. The zero-width joiner and non-joiner stay, since Persian and Hindi spell with them.
_INVISIBLE = dict.fromkeys(
    [0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, *range(0x2066, 0x206A), 0xFEFF]
)


@dataclass(frozen=True)
class Phrase:
    """Text to boost. A `score` of None means the tree's `context_score`; a negative one suppresses."""

    text: str
    score: float | None = None


def drop_invisible(text: str) -> str:
    return text.translate(_INVISIBLE)


def normalize(text: str) -> str:
    """Compose accents, drop invisible marks, and leave one plain space between words."""
    return " ".join(unicodedata.normalize("NFC", drop_invisible(text)).split())
