"""The lists of other speech tools. Each could also be a list of lines, so it is read only on request."""

import re
from collections.abc import Callable

from .entries import COMMENT, Entry, LineError, filled_lines, is_number, shown
from .lines import TIME_OR_VERSE
from .tables import Header, Row, find_header, table_entries

_FUNASR_MAX_WEIGHT = 100  # The top of the range that FunASR recommends.
_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
_CJK = r"[\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
_PHONEME = re.compile(r"[AEIOU][A-Z][012]|[A-Z]{1,2}")  # A vowel carries its stress.
_PLURAL_INITIALS = re.compile(r"(?<![^ -])((?:[^\W\d]\.)++)-('?s)(?![^ -])")  # `A.B.C.-s`, `A.B.C.-'s`
_SHERPA_SIGNS = re.compile(
    rf"{_WORD_START}"
    rf"|^{_CJK}( {_CJK}){{2,}}( :|$)"  # A character to a token.
    r"|\s(#(0?\.\d+|1\.0+)|@\S+)(\s+:\S+)?$"  # A threshold, unlike `Mambo #5`, or an original.
)


def funasr_entries(content: str) -> list[Entry]:
    """`phrase weight`, or the phrase alone."""
    entries = []
    for number, line in filled_lines(content):
        text, weight = _split_weight(line)
        if not weight:
            _refuse_attached_score(
                number, text, "'phrase 20', also after a number that is part of the phrase"
            )
        doubts = ()
        if weight.isdecimal() and float(weight) > _FUNASR_MAX_WEIGHT:
            doubts = (f"a number over {_FUNASR_MAX_WEIGHT} is taken as the weight; if it is text, add one",)
        entries.append(Entry(number, text, weight, doubts))
    return entries


def _split_weight(line: str) -> tuple[str, str]:
    fields = line.rsplit(maxsplit=1)
    return (fields[0], fields[1]) if len(fields) == 2 and is_number(fields[1]) else (line, "")


def _refuse_attached_score(number: int, text: str, spelling: str) -> None:
    """`Oslo:2` has no score in these formats, and as text it would boost nothing."""
    before, _, last = text.rpartition(":")
    if before[-1:].strip() and is_number(last) and not TIME_OR_VERSE.search(text):
        doubt = f"in {shown(text)}, {shown(last.strip())} may be a score or part of the phrase"
        raise LineError(number, f"{doubt}. Write a score as {spelling}")


def aws_entries(content: str) -> list[Entry]:
    """An Amazon Transcribe table: `DisplayAs`, or else `Phrase`, in which a hyphen stands for a space."""
    header = find_header(content)
    if header is None:
        raise LineError(1, "expected the header 'Phrase SoundsLike IPA DisplayAs', with tabs or commas")
    display_column = _aws_column(header, "displayas")

    def spell(phrase: str, row: Row) -> str:
        with_plurals = _PLURAL_INITIALS.sub(lambda found: found[1].replace(".", "") + found[2], phrase)
        return row.get(display_column) or with_plurals.replace("-", " ")

    return table_entries(content, header, spell)


def _aws_column(header: Header, name: str) -> int | None:
    names = [written.casefold().replace(" ", "") for written in header.names]
    return names.index(name) if name in names else None


def sherpa_entries(content: str) -> list[Entry]:
    """Words or tokens, and then any of `:score`, `#threshold` and `@original`."""
    return [_sherpa_entry(number, line) for number, line in filled_lines(content)]


def _sherpa_entry(number: int, line: str) -> Entry:
    tokens = line.split()
    extras: dict[str, str] = {}
    while tokens and tokens[-1][0] in ":#@" and tokens[-1][0] not in extras and len(tokens[-1]) > 1:
        extra = tokens.pop()
        extras[extra[0]] = extra[1:]
    if not tokens or any(token[0] in ":#@" for token in tokens) or not is_number(extras.get("#", "0")):
        expected = "a phrase, then at most one each of ':score', '#threshold' and '@original', without spaces"
        raise LineError(number, f"expected {expected}, got {shown(line)}")

    text, doubts = _joined(tokens), ()
    if ":" not in extras:
        _refuse_attached_score(number, text, "'phrase :1.5', also after a number that is part of the phrase")
        if "@" not in extras and _ends_in_a_bare_number(text):
            doubts = ("a last number is taken as text; write ' :' before a score, or add one",)
    if "@" in extras:
        original = extras["@"].replace("_", " ")  # It may hold no space.
        if _are_sounds(tokens, original):
            text = original
        elif original.casefold().replace(" ", "") != text.casefold().replace(" ", ""):
            doubts = ("the text after '@' differs from the phrase, and is dropped",)
        elif is_in_pieces(text) or all(len(token) == 1 for token in tokens):
            text = original
    return Entry(number, text, extras.get(":", ""), doubts)


def _ends_in_a_bare_number(text: str) -> bool:
    """Unlike `Oslo, 2` and `Oslo - 2`, which look like scores in every format."""
    before, number = _split_weight(text)
    return bool(number) and before[-1].isalnum()


def _joined(tokens: list[str]) -> str:
    text = " ".join(tokens)
    if _WORD_START in text:
        text = "".join(tokens).replace(_WORD_START, " ")
    return re.sub(f"(?<={_CJK}) (?={_CJK})", "", text)


def _are_sounds(tokens: list[str], original: str) -> bool:
    """Whether the tokens are pinyin or ARPAbet phonemes, which spell no text: only the original does."""
    text = "".join(tokens)
    if re.search(_CJK, original):
        return text != text.upper() and not re.search(f"{_WORD_START}|{_CJK}", text)
    return _are_phonemes(tokens)


def _are_phonemes(tokens: list[str]) -> bool:
    return all(map(_PHONEME.fullmatch, tokens)) and not "".join(tokens).isalpha()


def is_in_pieces(text: str) -> bool:
    """Whether spaces part the letters or sounds of a word: `H E L L O`, `n ǐ h ǎo`, `HH AH0 L OW1`."""
    pieces = text.split()
    letters = sum(len(piece) == 1 and piece.isalpha() for piece in pieces)
    # Two letters among words are ordinary: `am I a robot`.
    return letters > 2 or (len(pieces) > 1 and _are_phonemes(pieces))


READERS: dict[str, Callable[[str], list[Entry]]] = {
    "funasr": funasr_entries,
    "aws": aws_entries,
    "sherpa": sherpa_entries,
}


def resembled_format(content: str) -> str | None:
    """The format that a file looks like. It words a warning, and never changes what is read."""
    header = find_header(content)
    if header and any(_aws_column(header, name) is not None for name in ("displayas", "soundslike")):
        return "aws"
    if header and header.has_score:
        return None
    lines = [line for line in map(str.strip, content.splitlines()) if line and not COMMENT.match(line)]
    unmarked = [line for line in lines if "|" not in line]
    if any(map(_SHERPA_SIGNS.search, unmarked)):
        return "sherpa"
    weighted = sum(bool(weight) and text[-1] not in ":,;" for text, weight in map(_split_weight, unmarked))
    return "funasr" if 2 * weighted > len(lines) else None
