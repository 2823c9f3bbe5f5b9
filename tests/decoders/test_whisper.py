"""The example and the accuracy benchmark, on real whisper-tiny and espeak-ng."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

soundfile = pytest.importorskip("soundfile")

from benchmarks.whisper_speech import SAMPLE_RATE_HZ, Utterance, names, speak, speech_set  # noqa: E402
from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor  # noqa: E402

EXAMPLE = Path(__file__).parents[2] / "examples" / "transcribe.py"
NAMED = Utterance("We spent the whole summer near Ashgabat with friends.", "Ashgabat", "en-us")
needs_espeak = pytest.mark.skipif(shutil.which("espeak-ng") is None, reason="needs espeak-ng")


@pytest.fixture
def whisper_accuracy():
    """Imported late, since the NeMo environment collects this file and has no jiwer."""
    from benchmarks import whisper_accuracy

    return whisper_accuracy


def test_each_spoken_name_is_listed_once_and_no_control_holds_one(whisper_accuracy):
    said = speech_set()
    assert (len(said), len({utterance.name for utterance in said} & set(names()))) == (80, 40)
    perfect = whisper_accuracy.measure(said, [utterance.text for utterance in said], names())
    assert perfect == (40, 40, 0, 0, 0.0, 0.0, 0.0)


def test_hits_are_whole_words_and_other_listed_names_are_false_hits(whisper_accuracy):
    said = [
        Utterance("to Oslo", "Oslo", ""),
        Utterance("to Lima", "Lima", ""),
        Utterance("go home", None, ""),
    ]
    accuracy = whisper_accuracy.measure(said, ["To OSLO, Oslo.", "to Limassol", "go Lima"], ["Oslo", "Lima"])
    assert accuracy == (1, 1, 2, 2, 3 / 6, 4 / 6, 1 / 2)


def test_a_name_in_the_wrong_case_is_found_and_counts_as_a_cased_error(whisper_accuracy):
    said = [Utterance("to Oslo", "Oslo", ""), Utterance("go home", None, "")]
    accuracy = whisper_accuracy.measure(said, ["to oslo.", "go Home"], ["Oslo"])
    assert (accuracy.hits, accuracy.cased_hits) == (1, 0)
    assert (accuracy.wer, accuracy.cased_wer, accuracy.control_cased_wer) == (0, 1 / 2, 1 / 2)


@pytest.mark.download
@needs_espeak
def test_only_the_clip_with_a_list_changes_under_beam_search(whisper_accuracy):
    whisper = whisper_accuracy.Whisper()
    encoded = whisper.encode([NAMED]).detach().repeat(2, 1, 1)
    tree = BoostingTree.from_phrases(["ASHGABAT"], whisper.processor.tokenizer)
    boosting = PhraseBoostingLogitsProcessor([None, tree], alpha=1.5, num_beams=2)
    plain, boosted = (whisper.transcribe(encoded, processors, beams=2) for processors in ([], [boosting]))
    assert "ashgabat" not in plain[1].lower()
    assert "ashgabat" in boosted[1].lower()
    assert boosted[0] == plain[0]

    # The benchmark's cache must be only a saving.
    inputs = whisper.processor(speak(NAMED), sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt")
    stock = whisper.model.generate(**inputs.to(whisper.device), language="en", num_beams=2)
    assert whisper.processor.batch_decode(stock, skip_special_tokens=True) == plain[:1]


@pytest.mark.download
@needs_espeak
def test_a_prompt_holds_the_short_list_and_stays_out_of_the_transcript(whisper_accuracy):
    whisper = whisper_accuracy.Whisper()
    tokenizer = whisper.processor.tokenizer
    methods = whisper_accuracy.methods(tokenizer, speech_set())
    short, long = (method for method in methods if "prompt_ids" in method.name)
    assert (len(short.listed), len(long.listed)) == (40, 100)
    assert all(name in tokenizer.decode(short.prompt_ids) for name in short.listed)
    assert len(long.prompt_ids) <= 224
    (transcript,) = whisper.transcribe(whisper.encode([NAMED]).detach(), [], 1, short.prompt_ids)
    assert transcript.startswith(" We spen")


@pytest.mark.download
@needs_espeak
def test_the_manuals_scores_work_in_a_pipeline():
    import transformers

    recognize = transformers.pipeline("automatic-speech-recognition", model="openai/whisper-tiny")
    tree = BoostingTree.from_phrases({"Ashgabat": None, "Kota Kinabalu": 1.5, "um": -1}, recognize.tokenizer)
    options = {"language": "en", "num_beams": 2}
    said = [NAMED, Utterance("She moved to Kota Kinabalu after finishing school.", "Kota Kinabalu", "en-us")]
    audio = [speak(utterance) for utterance in said]
    plain = recognize(audio, batch_size=2, generate_kwargs=dict(options))
    options["logits_processor"] = [PhraseBoostingLogitsProcessor(tree)]
    boosted = recognize(audio, batch_size=2, generate_kwargs=options)
    for utterance, before, after in zip(said, plain, boosted, strict=True):
        assert (before["text"].count(utterance.name), after["text"].count(utterance.name)) == (0, 1)


@pytest.mark.download
@needs_espeak
def test_a_score_on_another_tools_scale_loops_until_alpha_brings_it_down(whisper_accuracy):
    whisper = whisper_accuracy.Whisper()
    encoded = whisper.encode([NAMED, Utterance("Turn left at the second traffic light.", None, "en-us")])

    def times_written(score, alpha):
        tree = BoostingTree.from_phrases({"Ashgabat": score}, whisper.processor.tokenizer)
        boosting = PhraseBoostingLogitsProcessor(tree, alpha=alpha)
        texts = whisper.transcribe(encoded.detach(), [boosting], beams=2)
        return [text.lower().count("ashgabat") for text in texts]

    assert times_written(10, alpha=1)[1] > 1
    assert times_written(20, alpha=0.05) == [1, 0]


@pytest.mark.download
@needs_espeak
def test_the_example_boosts_short_and_long_recordings(tmp_path):
    speech = speak(NAMED)
    soundfile.write(tmp_path / "short clip.flac", np.stack([speech, speech], axis=1).repeat(2, 0) / 2, 32_000)
    soundfile.write(tmp_path / "long.wav", np.pad(speech, (0, 28 * SAMPLE_RATE_HZ)), SAMPLE_RATE_HZ)
    (tmp_path / "names.csv").write_text("Phrase;Weight\nAshgabat;1,5\n", encoding="utf-16")
    command = [sys.executable, EXAMPLE, "--phrases", "names.csv", "--beams", "2"]
    run = subprocess.run(
        [*command, "short clip.flac", "long.wav", "names.csv"], cwd=tmp_path, capture_output=True, text=True
    )
    lines = dict(line.split("\t") for line in run.stdout.splitlines())
    assert list(lines) == ["short clip.flac", "long.wav"], run.stderr
    assert all("Ashgabat" in text for text in lines.values()), lines
    assert run.returncode == 1
    assert "error: names.csv is not audio" in run.stderr


def test_the_example_reads_the_list_in_the_format_named(tmp_path):
    (tmp_path / "names.txt").write_text("Ashgabat\n")
    command = [sys.executable, EXAMPLE, "--phrases", "names.txt", "--format", "aws", "call.wav"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1
    assert "names.txt, line 1: expected the header 'Phrase SoundsLike" in run.stderr
