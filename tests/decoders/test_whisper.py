"""The example and the accuracy benchmark, on real whisper-tiny and espeak-ng."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from benchmarks.whisper_speech import SAMPLE_RATE_HZ, Utterance, half, names, speak
from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor

EXAMPLE = Path(__file__).parents[2] / "examples" / "transcribe.py"
NAMED = Utterance("We spent the whole summer near Ashgabat with friends.", "Ashgabat", "en-us")
needs_espeak = pytest.mark.skipif(shutil.which("espeak-ng") is None, reason="needs espeak-ng")


@pytest.fixture
def whisper_accuracy():
    """Imported late, since the NeMo environment collects this file and has no jiwer."""
    from benchmarks import whisper_accuracy

    return whisper_accuracy


def test_the_halves_share_no_name_and_no_control_holds_one(whisper_accuracy):
    spoken = [[utterance.name for utterance in half(which) if utterance.name] for which in (0, 1)]
    assert [len(set(part)) for part in spoken] == [50, 50]
    assert sorted(spoken[0] + spoken[1]) == sorted(set(names()))
    everything = half(0) + half(1)
    perfect = whisper_accuracy.measure(everything, [utterance.text for utterance in everything], names())
    assert perfect == (100, 100, 0, 0.0, 0.0)


def test_hits_are_whole_words_and_other_listed_names_are_false_hits(whisper_accuracy):
    said = [
        Utterance("to Oslo", "Oslo", ""),
        Utterance("to Lima", "Lima", ""),
        Utterance("go home", None, ""),
    ]
    accuracy = whisper_accuracy.measure(said, ["To OSLO, Oslo.", "to Limassol", "go Lima"], ["Oslo", "Lima"])
    assert accuracy == (1, 2, 2, 3 / 6, 1 / 2)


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
