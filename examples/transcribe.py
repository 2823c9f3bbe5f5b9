"""Transcribe audio files with Whisper, boosting the phrases in a file.

pip install '.[transformers]' soundfile scipy
python examples/transcribe.py --phrases names.txt call.wav voicemail.flac
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from scipy.signal import resample_poly

from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor, read_phrases


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Transcribe audio with Whisper, boosting the phrases in a file."
    )
    parser.add_argument("audio", nargs="+", type=Path, help="WAV, FLAC, OGG or MP3 files, of any length")
    parser.add_argument("--phrases", type=Path, required=True, help="a text, CSV, TSV or JSON phrase list")
    parser.add_argument("--format", choices=["funasr", "aws", "sherpa"], help="for another tool's list")
    parser.add_argument(
        "--alpha", type=float, default=1.0, help="boosting weight; 0 turns it off (%(default)s)"
    )
    parser.add_argument("--beams", type=int, default=4, help="beam width (%(default)s)")
    parser.add_argument("--model", default="openai/whisper-tiny", help="hub name or folder (%(default)s)")
    parser.add_argument("--language", default="en", help="for multilingual models (%(default)s)")
    return parser.parse_args()


def load_audio(path: Path, target_hz: int) -> np.ndarray:
    with path.open("rb") as file:
        try:
            samples, rate_hz = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{path} is not audio that soundfile reads: {error.error_string}") from error
    return resample_poly(samples.mean(axis=1), target_hz, rate_hz)


def transcribe(arguments: argparse.Namespace) -> None:
    phrases = read_phrases(arguments.phrases, format=arguments.format)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = transformers.WhisperProcessor.from_pretrained(arguments.model)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(arguments.model).to(device)
    language = {"language": arguments.language} if model.generation_config.is_multilingual else {}

    tree = BoostingTree.from_phrases(phrases, processor.tokenizer)
    boosting = PhraseBoostingLogitsProcessor(tree, alpha=arguments.alpha)

    rate_hz = processor.feature_extractor.sampling_rate
    for path in arguments.audio:
        audio = load_audio(path, rate_hz)
        # Past its 30-second window, Whisper needs the whole recording and timestamps to find its place.
        is_long = len(audio) > processor.feature_extractor.n_samples
        inputs = processor(
            audio,
            sampling_rate=rate_hz,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )
        tokens = model.generate(
            **inputs.to(device, model.dtype),
            **language,
            logits_processor=[boosting],
            num_beams=arguments.beams,
            return_timestamps=is_long,
        )
        print(f"{path}\t{processor.decode(tokens[0], skip_special_tokens=True).strip()}", flush=True)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        transcribe(parse_arguments())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
