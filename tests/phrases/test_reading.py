import unicodedata
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bystander.accelerated import Phrase

pytestmark = pytest.mark.filterwarnings("error")

EXPECTED = [Phrase("Zoë Saldaña", 2.5), Phrase("10:30 train"), Phrase("Smith, John", 10), Phrase("um", -1.25)]
CLEAN = {
    "a.txt": "Zoë Saldaña :2.5\n10:30 train\nSmith, John|10\num :-1.25\n",
    "a.csv": 'phrase,weight\nZoë Saldaña,2.5\n10:30 train,\n"Smith, John",10\num,-1.25\n',
    "a.tsv": "text\tscore\nZoë Saldaña\t2.5\n10:30 train\nSmith, John\t10\num\t-1.25\n",
    "a.json": '[\n{"text": "Zoë Saldaña", "weight": 2.5},\n"10:30 train",\n'
    '{"phrase": "Smith, John", "score": 10},\n{"score": -1.25, "text": "um"}\n]\n',
}
SAVED_AS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-no-bom": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "stray-spaces": lambda text: text.replace(" ", "  ").replace("\n", " \n ").encode(),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0").replace("\n", "\u202f\n").encode(),
    "zero-width": lambda text: text.replace("\n", "\u200b\n\ufeff").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "code-fence": lambda text: f"```text\n{text}```\n".encode(),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", CLEAN)
def test_every_format_reads_the_same_however_it_was_saved(read, name, saved_as):
    assert read(name, SAVED_AS[saved_as](CLEAN[name])) == EXPECTED


@pytest.mark.parametrize("name", CLEAN)
def test_content_tells_the_format_under_any_other_suffix(read, name):
    assert read("list.txt", CLEAN[name]) == EXPECTED


@pytest.mark.parametrize(
    "table",
    [
        "phrase;weight\nOslo;2,5\nLima;\n",
        'phrase,weight\nOslo,"2,5"\nLima\n',
        "phrase|weight\nOslo|2.5\nLima|\n",
        "sep=;\nphrase;weight\nOslo;2,5\nLima;\n",
        "# Cities, as of May;\n;\nPhrase;Weight\nOslo;2,5\n;\nLima;\n",
        ' "Text" , "Weight (1-10)" \n "Oslo" , "2.5" \n "Lima" ,\n',
        ',id,score,note,phrase,\n,1,2.5,"two\nlines",Oslo,\n,2,,,Lima,\n',
        "phrase,weight\nOslo,25E-1\nphrase,weight\nLima,\n",
        "# phrase,weight\nOslo,+2.50\n# checked in May, twice\nLima,\n",
    ],
)
def test_tables_as_spreadsheets_save_them(read, table):
    assert read("a.csv", table) == [Phrase("Oslo", 2.5), Phrase("Lima")]


@pytest.mark.parametrize(
    "line",
    [
        *["10:30 train", "train at 10:30", "John 3:16", "1:02:03", "Apollo 13", "1984", "July 4, 1776"],
        *["20,000", "Mission: Impossible", "Mission : Impossible", "#MeToo", "[laughter]", "text", "C++"],
        *["\u0645\u06cc\u200c\u0631\u0648\u0645", "29 ℃", "東京", '"Weird Al" Yankovic', "nan"],
        *["Boeing 737", "Web 2.0", "Dune (2021)", "Mambo #5", "COVID-19", "meet @ noon", "rock 'n' roll"],
        *["F#", "Paris, Texas", "1,3-butadiene", "1,000,000 years", "5.1 surround", "J. K. Rowling"],
        *["AT&T", "Marks & Spencer", "C#", ".NET", "Yahoo!", "AC/DC", "Washington, D.C.", "$5", "401(k)"],
        *["am I a robot", "vitamin A", "-5 degrees", "¿Qué tal?", "'s-Hertogenbosch", "3.5 mm jack"],
    ],
)
def test_text_stays_text(read, line):
    assert read("a.txt", f"{line}\nOslo") == [Phrase(line), Phrase("Oslo")]


@pytest.mark.parametrize(
    ("line", "text", "score"),
    [
        ("10:30 train :2", "10:30 train", 2),
        ("train at 10:30 :2", "train at 10:30", 2),
        ("Boeing 747 :30", "Boeing 747", 30),
        ("Oslo : 2,5", "Oslo", 2.5),
        ("Oslo\t:\t2", "Oslo", 2),
        ("Oslo | .5", "Oslo", 0.5),
        ("Oslo :0", "Oslo", 0),
        ("Oslo :\N{MINUS SIGN}1", "Oslo", -1),
        ("Oslo :0,125", "Oslo", 0.125),
        ("Oslo :1.250", "Oslo", 1.25),
        ("AC|DC|3", "AC|DC", 3),
        ("AC|DC|", "AC|DC", None),
        ("Blade Runner: 2049|", "Blade Runner: 2049", None),
        ("# a comment\nOslo", "Oslo", None),
    ],
)
def test_scores_on_a_line(read, line, text, score):
    assert read("a.txt", line) == [Phrase(text, score)]


@pytest.mark.parametrize("row", ["Oslo :2", "Oslo|2", "Oslo,2"])
def test_a_comment_that_names_the_columns_may_head_lines_or_a_table(read, row):
    assert read("a.txt", f"# phrase, score\n{row}\nLima") == [Phrase("Oslo", 2), Phrase("Lima")]


def test_one_decimal_comma_settles_the_others(read):
    assert read("a.txt", "Oslo :1,250\nLima :2,5") == [Phrase("Oslo", 1.25), Phrase("Lima", 2.5)]


def test_json_strings_are_never_split_and_scores_may_be_null_or_quoted(read):
    content = '["a :2", {"text": "b", "score": null}, {"Phrase": "c", "Weight": "2,5", "note": {"x": 1}}]'
    with pytest.warns(UserWarning, match="line 1: a phrase holds what looks like a score"):
        assert read("a.json", content) == [Phrase("a :2"), Phrase("b"), Phrase("c", 2.5)]


def test_a_column_may_be_named_by_a_number(read):
    assert read("a.csv", "phrase,2020,2021\nOslo,yes,no") == [Phrase("Oslo")]


def test_a_phrase_named_total_is_kept(read):
    assert read("a.csv", "text,score\nShell,1\nEsso,1\nTotal,1\n")[-1] == Phrase("Total", 1)


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("a.txt", "ok\n\nOslo:2.5", 3, "may be a score"),
        ("a.txt", "Blade Runner: 2049", 1, "end the line with '|'"),
        ("a.txt", "train 10 : 30", 1, "may be a score"),
        ("a.txt", "Oslo\t2", 1, "may be a score"),
        ("a.txt", "Oslo;2,5", 1, "may be a score"),
        ("a.txt", "Oslo,2.5", 1, "may be a score"),
        ("a.txt", "Oslo :2.5.1", 1, "not a number"),
        ("a.txt", "Oslo :high", 1, "not a number"),
        ("a.txt", "Oslo|high", 1, "not a number"),
        ("a.txt", "Oslo :nan", 1, "not finite"),
        ("a.txt", "Oslo|1e999", 1, "not finite"),
        ("a.txt", "ok\r\n:2", 2, "has no phrase"),
        ("a.txt", "Oslo :1,250", 1, "write 1.250 or 1250"),
        ("a.txt", "Lima :2,5\nOslo :1.250", 2, "write 1,250 or 1250"),
        ("a.txt", "ok\nZoë".encode("cp1252"), 2, "encoding='cp1252'"),
        ("a.txt", "ok\nZo\ufffd", 2, "another encoding"),
        ("a.csv", "Oslo,2\nLima,3", 1, "no header"),
        ("a.csv", "call\nemail\ntext\nvoicemail", 2, "If line 3 is a phrase, add a header"),
        ("a.csv", "call\nemail\nvoicemail\ntext", 3, "If line 4 is a phrase, add a header"),
        ("a.csv", "text,3\ncall,2", 1, "no header"),
        ("a.csv", "phrase,weight\nOslo,1\nZoë,2".encode("cp1252"), 3, "encoding='cp1252'"),
        ("a.json", '["ok",\n"Zoë"]'.encode("cp1252"), 2, "encoding='cp1252'"),
        ("a.txt", "ポ :2".encode("shift-jis"), 1, "another encoding"),
        ("a.csv", "phrase,weight\nOslo,2,5", 2, "more cells"),
        ("a.csv", "phrase\nSmith, John", 2, "more cells"),
        ("a.csv", "Title\nphrase,weight\n\nOslo,n/a", 4, "not a number"),
        ("a.csv", "phrase,weight\n,2", 2, "has no phrase"),
        ("a.csv", "text,phrase\na,b", 1, "both 'text' and 'phrase'"),
        ("a.csv", "text,weight,score\na,1,2", 1, "both 'weight' and 'score'"),
        ("a.csv", 'phrase,weight\nOslo,1\n"Lima,2\nRome,3', 3, "quotes"),
        ("a.csv", 'phrase,weight\n"Oslo\nLima",2', 2, "spans lines"),
        ("a.csv", "Oslo,1\nphrase,weight\nRome,2", 1, "header is below"),
        ("a.csv", "phrase,weight\nOslo,1.5\nLima,2\nTotal,3.5", 4, "sum of the scores"),
        ("a.json", '["a",\n"b" "c"]', 2, "not valid JSON"),
        ("a.json", '\n{"Oslo": 2}', 2, "expected a JSON list"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b"}', 2, "not valid JSON"),
        ("a.json", '["a",\n\n 2.5]', 3, "got 2.5"),
        ("a.json", '[{"text":\n"a"},\n{"name": "b"}]', 3, "'text' or 'phrase'"),
        ("a.json", '[{"text": null}]', 1, "not a string"),
        ("a.json", '[{"text": "a", "score": true}]', 1, "not a number"),
        ("a.json", '[{"text": "a", "score": NaN}]', 1, "not finite"),
        ("a.json", '[{"text": "a", "score": 1, "score": 2}]', 1, "both 'score' and 'score'"),
    ],
)
def test_what_is_ambiguous_or_malformed_names_file_line_and_cause(read, name, content, line, cause):
    with pytest.raises(ValueError) as raised:
        read(name, content)
    assert f"{name}, line {line}: " in str(raised.value)
    assert cause in str(raised.value)


def test_a_named_encoding_is_used(read):
    assert read("a.txt", "Zoë".encode("cp1252"), encoding="cp1252") == [Phrase("Zoë")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,phrase,boost\n1,Oslo,2"),
        ("a.json", '[\n{"text": "Oslo", "boost": "2"}]'),
        ("a.json", '[\n{"text": "Oslo", "boost": 2}]'),
    ],
)
def test_scores_under_another_name_are_not_dropped_in_silence(read, name, content):
    with pytest.warns(UserWarning, match="line 2: the numbers in 'boost' are ignored") as caught:
        assert read(name, content) == [Phrase("Oslo")]
    assert len(caught) == 1


@pytest.mark.parametrize(("name", "content"), [("a.txt", ""), ("a.json", "[]"), ("a.csv", "phrase,weight\n")])
def test_a_file_without_phrases_is_an_empty_list_and_a_warning(read, name, content):
    with pytest.warns(UserWarning, match="holds no phrases"):
        assert read(name, content) == []


@pytest.mark.parametrize(
    ("name", "content", "texts", "warning"),
    [
        ("a.csv", "Cities, as of May;\n;\nPhrase;Weight\nOslo;2", ["Oslo"], "line 1: text above the header"),
        ("a.csv", 'Phrases\nThe "big list\n\nphrase,score\nOslo,2', ["Oslo"], "line 1: .* 1 more"),
        ("a.csv", "Cities\n\ntext\nOslo", ["Oslo"], "line 1: text above the header on line 3"),
        ("a.csv", "Exported,May\ntext,note\nOslo,city", ["Oslo"], "line 1: text above the header"),
        ("a.csv", "Cities\nphrase\nOslo", ["Oslo"], "line 1: text above the header on line 2"),
        ("a.txt", "Lima\ntext, score\nOslo", ["Oslo"], "line 1: text above the header on line 2"),
        ("a.csv", "text\ncall\ntext\nvoicemail", ["call", "voicemail"], "line 3: a repeat of the header"),
        ("a.csv", "phrase,note\nOslo,\n,Lima", ["Oslo"], "line 3: a row with no phrase"),
        ("a.json", '["Oslo",\n{"text": " ", "note": "Lima"}]', ["Oslo"], "line 2: a row with no phrase"),
        ("a.txt", "Oslo\n|", ["Oslo"], "line 2: a row with no phrase"),
    ],
)
def test_no_row_is_skipped_in_silence(read, name, content, texts, warning):
    with pytest.warns(UserWarning, match=warning):
        assert [phrase.text for phrase in read(name, content)] == texts


def test_the_advice_for_a_table_with_no_header_keeps_every_row(read):
    words = ["call", "email", "text", "voicemail"]
    assert read("a.txt", "\n".join(words)) == list(map(Phrase, words))
    assert read("a.csv", "\n".join(["phrase", *words])) == list(map(Phrase, words))


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        *[(line, "a score") for line in ["Oslo=2", "Oslo (2.5)", "Oslo -1", "Oslo - 2", "Oslo,2,city"]],
        *[(line, "a score") for line in ["2,Oslo", "2.5;Oslo", "Boeing 737,2", "東京\uff1a2"]],
        *[(line, "a quoted cell") for line in ['"Smith, John"', '"Oslo",', "'Oslo'", '"Oslo",city']],
        *[(line, "a quoted cell") for line in ["\u201cOslo\u201d", 'city,"Oslo"']],
        ("Oslo\tcity", "two cells"),
        *[(line, "nobody speaks") for line in ["zen tricks => Zentrix", "offline = op len, op lai", "a → b"]],
        *[
            (line, "nobody speaks")
            for line in ["- Zentrix", "-Zentrix", "• Zentrix", "1. Zentrix", "**Oslo**"]
        ],
        *[(line, "nobody speaks") for line in ["Zentrix # ours", "Zentrix #ours", "Zentrix // ours", "a; b"]],
        *[(line, "nobody speaks") for line in ["Zentrix (ours)", "Zentrix - ours", "Zentrix,", "NEW_YORK"]],
        *[(line, "nobody speaks") for line in ["<b>Oslo</b>", "Zentrix \N{ROCKET}"]],
        *[(line, "nobody speaks") for line in ["Zentrix\xae", "Zentrix\u2122", "Zentrix -", "+Zentrix"]],
        *[(line, "nobody speaks") for line in ["100. Zentrix", "1.Zentrix", "a) Zentrix", "(a) Zentrix"]],
        *[(line, "nobody speaks") for line in ["Zentrix#ours", "Zentrix(ours)", "東京\uff08都市\uff09"]],
        *[(line, "nobody speaks") for line in ["Oslo,Lima", "Oslo, Lima, Rome", "東京\u3001大阪"]],
        ("東京\uff0c大阪\uff0c京都", "nobody speaks"),
        ("H E L L O", "single letters"),
    ],
)
def test_what_looks_like_more_than_text_is_kept_with_a_warning_that_a_bar_ends(read, line, doubt):
    expected = [Phrase("Lima"), Phrase("Rome"), Phrase(line.replace("\t", " "))]
    with pytest.warns(UserWarning, match=f"a.txt, line 3: .*{doubt}"):
        assert read("a.txt", f"Lima\nRome\n{line}") == expected
    assert read("a.txt", f"Lima\nRome\n{line}|") == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "phrase\nOslo|2"),
        ("a.csv", "phrase\nOslo;2"),
        ("a.txt", "Lima\nOslo :2 :3"),
        ("a.csv", "phrase\nOslo:2.0"),
        ("a.json", '[\n"Oslo: 2"]'),
    ],
)
def test_a_score_in_another_formats_spelling_gets_a_warning(read, name, content):
    with pytest.warns(UserWarning, match="line 2: a phrase holds what looks like a score"):
        assert read(name, content)[-1].text.startswith("Oslo")


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("a.txt", "- Oslo :2\nLima  # ours", None),
        ("a.csv", "phrase\n- Oslo\nLima  # ours", None),
        ("a.json", '["- Oslo", "Lima  # ours"]', None),
        ("a.txt", "Oslo: 20\n- Lima 20", "funasr"),
        ("a.txt", "Oslo | Kristiania 20\nLima - 20", "funasr"),
        ("a.txt", "- OSLO\nLEE MA => LIMA", "sherpa"),
    ],
)
def test_marks_that_nobody_speaks_give_one_warning_in_any_format(read, name, content, format):
    with pytest.warns(UserWarning, match="marks that nobody speaks.* 1 more") as caught:
        assert len(read(name, content, format=format)) == 2
    assert len(caught) == 1


def test_a_thousand_doubtful_rows_give_one_warning(read):
    with pytest.warns(UserWarning, match="line 1: .* 999 more") as caught:
        assert len(read("a.txt", '"Oslo"\n' * 1000)) == 1000
    assert len(caught) == 1


DIGITS = "1" * 1_000_000  # At this size, quadratic work would never end.


@pytest.mark.parametrize(
    ("name", "template", "cause"),
    [
        ("a.txt", "Oslo :{}", "the limit is 100"),
        ("a.txt", "Oslo|0.{}", "the limit is 100"),
        ("a.txt", "Oslo :{}x", "not a number"),
        ("a.txt", "Oslo|{}x", "not a number"),
        ("a.json", '[{{"text": "Oslo", "score": "{}x"}}]', "the limit is 100"),
        ("a.json", '[{{"text": "Oslo", "score": {}}}]', "not finite"),
        ("a.csv", "phrase,weight\nOslo,{:.20000}x", "the limit is 100"),
        ("a.csv", "phrase,weight\nOslo,{}", "field limit"),
    ],
)
def test_a_huge_score_is_refused_in_a_short_message(read, name, template, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        read(name, template.format(DIGITS))
    assert len(str(raised.value).partition(name)[2]) < 400


def test_json_may_nest_a_hundred_levels_and_brackets_in_strings_do_not_count(read):
    def nested(levels):
        return '[\n{"text": "' + "[" * 200 + '", "note": ' + "[" * (levels - 2) + "]" * (levels - 2) + "}]"

    assert read("a.json", nested(100)) == [Phrase("[" * 200)]
    for levels in (101, 200_000):
        with pytest.raises(ValueError, match=r"a\.json, line 2: .* the limit is 100 levels"):
            read("a.json", nested(levels))


PIECES = ["phrase", "text", "weight", "é", "1", "2,5", "-", *'@▁:|,;\t\n\r "[]{}#.\0\x0c\u2028']


@settings(max_examples=400, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(sorted(CLEAN)),
    start=st.sampled_from(["", "phrase,weight\n", '[{"text": "']),
    pieces=st.lists(st.sampled_from(PIECES)),
    format=st.sampled_from([None, None, "funasr", "aws", "sherpa"]),
)
def test_any_file_gives_tidy_phrases_or_a_located_error(read, name, start, pieces, format):
    try:
        with warnings.catch_warnings(action="ignore"):
            phrases = read(name, start + "".join(pieces), format=format)
    except ValueError as error:
        assert f"{name}, line " in str(error)
    else:
        assert all(phrase.text and phrase.text == " ".join(phrase.text.split()) for phrase in phrases)
