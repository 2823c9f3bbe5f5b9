"""Lists made for FunASR, Amazon Transcribe and sherpa-onnx."""

import pytest

from bystander.accelerated import Phrase

pytestmark = pytest.mark.filterwarnings("error")

FUNASR = "Zentrix 20\n阿里巴巴 15\nBoeing 737 2.5\n"
AWS = (
    "Phrase\tSoundsLike\tIPA\tDisplayAs\n"
    "Los-Angeles\tloss-ann-gel-es\t\t\n"
    "Dynamo-D.B.\t\t\tDynamoDB\n"
    "Coca-Cola\t\t\tCoca-Cola\n"
    "Zentrix\n"
)
AWS_PHRASES = [Phrase("Los Angeles"), Phrase("DynamoDB"), Phrase("Coca-Cola"), Phrase("Zentrix")]
SHERPA = [
    ("HEY ROBOT #0.35", Phrase("HEY ROBOT")),
    ("你好小河 @你好小河", Phrase("你好小河")),
    ("▁HE LL O ▁WORLD :1.5", Phrase("HELLO WORLD", 1.5)),
    ("▁HE Y ▁RO B OT @HEY_ROBOT", Phrase("HEY ROBOT")),
    ("你 好 小 河 :2", Phrase("你好小河", 2)),
    ("打 开 ▁RA D IO", Phrase("打开 RADIO")),
    ("n ǐ h ǎo x iǎo h é @你好小河", Phrase("你好小河")),
    ("L AY1 T S AA1 N @LIGHTS_ON", Phrase("LIGHTS ON")),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("format", "content", "expected"),
    [
        ("funasr", FUNASR, [Phrase("Zentrix", 20), Phrase("阿里巴巴", 15), Phrase("Boeing 737", 2.5)]),
        ("aws", AWS, AWS_PHRASES),
        ("sherpa", "\n".join(line for line, _ in SHERPA), [phrase for _, phrase in SHERPA]),
    ],
    ids=["funasr", "aws", "sherpa"],
)
def test_each_format_is_read_on_request(read, format, content, expected, newline, encoding):
    assert read("a.txt", content.replace("\n", newline).encode(encoding), format=format) == expected


@pytest.mark.parametrize(
    ("format", "content", "expected"),
    [
        (
            "funasr",
            "Zentrix\t20\nNew York\n1984",
            [Phrase("Zentrix", 20), Phrase("New York"), Phrase("1984")],
        ),
        ("aws", AWS.replace("\t", ","), AWS_PHRASES),
        ("aws", 'DisplayAs,IPA,phrase\n"Smith, J",,Smith-J.\n,,a-b', [Phrase("Smith, J"), Phrase("a b")]),
        ("aws", "Phrase\tDisplayAs\nseven-three-seven\t737", [Phrase("737")]),
        ("sherpa", "HEY ROBOT #0.35 @HEY_ROBOT :2", [Phrase("HEY ROBOT", 2)]),
        ("aws", "Phrase\nA.B.C.-s\nmy-C.D.-s-case", [Phrase("ABCs"), Phrase("my CDs case")]),
        ("aws", "Phrase\nA.B.C.-'s-show", [Phrase("ABC's show")]),
        ("aws", "Phrase\nU.S.-senate\nA.B.C.", [Phrase("U.S. senate"), Phrase("A.B.C.")]),
        ("funasr", "John 3:16\nBlade Runner:2049 2", [Phrase("John 3:16"), Phrase("Blade Runner:2049", 2)]),
        ("sherpa", "AT 10:30\nBLADE RUNNER:2049 :2", [Phrase("AT 10:30"), Phrase("BLADE RUNNER:2049", 2)]),
        ("sherpa", "H I B O T @HI_BOT\n▁ H I\nHI BOT @HIBOT", [*map(Phrase, ["HI BOT", "HI", "HI BOT"])]),
        ("sherpa", "# wake words\nC# :2.0 #0.6", [Phrase("C#", 2)]),
    ],
)
def test_what_else_each_format_allows(read, format, content, expected):
    assert read("a.txt", content, format=format) == expected


@pytest.mark.parametrize(
    ("name", "content", "format", "first"),
    [
        ("a.txt", FUNASR, "funasr", "Zentrix 20"),
        ("a.txt", "Zentrix 20", "funasr", "Zentrix 20"),
        ("a.txt", "Zentrix 20\nOslo 5\nLima", "funasr", "Zentrix 20"),
        ("a.txt", AWS, "aws", "Phrase SoundsLike IPA DisplayAs"),
        ("a.csv", AWS.replace("\t", ","), "aws", "Los-Angeles"),
        *[("a.txt", f"{line}\nOslo\nLima", "sherpa", line.partition(" :")[0]) for line, _ in SHERPA],
    ],
)
def test_without_the_option_nothing_is_guessed_and_a_warning_names_it(read, name, content, format, first):
    with pytest.warns(UserWarning, match=f"pass format='{format}'") as caught:
        assert read(name, content)[0].text == first
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("a.txt", "HEY ROBOT :1.5 #0.35", "sherpa"),
        ("a.txt", "Zentrix\t20", "funasr"),
        ("a.csv", FUNASR, "funasr"),
        ("a.txt", AWS + "seven\t\t\t7", "aws"),
    ],
)
def test_an_error_names_the_option_too(read, name, content, format):
    with pytest.raises(ValueError, match=f"pass format='{format}'"):
        read(name, content)


@pytest.mark.parametrize(
    "content",
    [
        "Boeing 737\nOslo\nLima",
        "Boeing 737\nApollo 13\nOslo\nLima",
        "Boeing 737|",
        "Boeing 737 : 2",
        "Boeing 737 | 2",
    ],
)
def test_a_number_in_a_name_is_no_sign_of_a_format(read, content):
    assert read("a.txt", content)[0].text == "Boeing 737"


@pytest.mark.parametrize(
    ("format", "line", "expected", "warning"),
    [
        ("funasr", "Boeing 737", Phrase("Boeing", 737), "over 100 is taken as the weight"),
        ("funasr", "Zentrix :20", Phrase("Zentrix :20"), "looks like a score"),
        *[
            ("sherpa", line, Phrase(line), "single letters or sounds")
            for line in ["H E L L O", "n ǐ h ǎo", "HH AH0 L OW1"]
        ],
        ("sherpa", "HEY ROBOT @wake", Phrase("HEY ROBOT"), "after '@' differs"),
        ("sherpa", "CAFÉ NOIR @wake", Phrase("CAFÉ NOIR"), "after '@' differs"),
        ("sherpa", "R2 D2 @droid", Phrase("R2 D2"), "after '@' differs"),
    ],
)
def test_a_doubtful_line_in_a_named_format_gets_a_warning(read, format, line, expected, warning):
    with pytest.warns(UserWarning, match=f"line 1: .*{warning}"):
        assert read("a.txt", line, format=format) == [expected]


@pytest.mark.parametrize(
    ("format", "content", "cause"),
    [
        ("FunASR", FUNASR, r"format must be None or one of \['funasr', 'aws', 'sherpa'\], got 'FunASR'"),
        ("funasr", '{"Zentrix": 20}', "line 1: the file is JSON"),
        ("funasr", "Oslo 2\nZentrix nan", "line 2: .* not finite"),
        ("aws", "Los-Angeles\nZentrix", "line 1: expected the header"),
        ("aws", AWS + "a\t\t\t\tb", "line 6: .* more cells"),
        *[
            (format, f"OK\n{line}", f"line 2: .* may be a score .* Write a score as '{spelling}'")
            for format, spelling in [("funasr", "phrase 20"), ("sherpa", "phrase :1.5")]
            for line in ["Ashgabat:2.0", "New York:2", "Boeing 737:2.5", "um:-1", "阿里巴巴:20"]
        ],
        ("sherpa", "▁HE Y:2.0 #0.3", "line 1: .* may be a score"),
        ("sherpa", "OK\nHEY :high", "line 2: .* not a number"),
        *[
            ("sherpa", f"OK\n{line}", "line 2: expected a phrase, then")
            for line in ["HEY : 1.5", "HEY :1 :2", "HEY #low", "HEY @HEY ROBOT", "#0.35"]
        ],
    ],
)
def test_a_file_that_is_not_in_the_named_format_is_refused(read, format, content, cause):
    with pytest.raises(ValueError, match=cause):
        read("a.txt", content, format=format)


@pytest.mark.parametrize("line", ["ASHGABAT 2.0", "ASHGABAT\t2", "阿里巴巴 20"])
def test_a_sherpa_score_without_its_colon_is_kept_as_text_with_a_warning(read, line):
    text = " ".join(line.split())
    with pytest.warns(UserWarning, match="line 1: a last number is taken as text"):
        assert read("a.txt", line, format="sherpa") == [Phrase(text)]
    assert read("a.txt", f"{line} :2", format="sherpa") == [Phrase(text, 2)]
