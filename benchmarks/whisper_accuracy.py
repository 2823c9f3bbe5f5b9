"""Recall, false hits and word error rate of whisper-tiny on synthetic speech, with and without boosting.

    python -m benchmarks.whisper_accuracy [--beams 1 4] [--json FILE]

Needs espeak-ng. Every method gets the same list of all the names, in the same token forms. Its weight is
chosen on one half of the set, once by word error rate and once by F1 on names. The table is the other half.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jiwer
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.whisper_speech import SAMPLE_RATE_HZ, Utterance, half, names, speak
from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor
from bystander.accelerated.phrases.tokenization import tokenize_phrases

MODEL = "openai/whisper-tiny"
BATCH_SIZE = 5
MAX_NEW_TOKENS = 40  # Twice the longest sentence; it bounds the loops that too high a weight sets off.
TABLE_HEAD = """\
| Beams | Method | Weight | Chosen by | Names found | False hits | WER | WER on controls |
|---|---|---|---|---|---|---|---|"""
TABLE_ROW = (
    "| {beams} | {method} | {weight:g} | {chosen_by} | {hits} of {names_spoken} | {false_hits} "
    "| {wer:.1%} | {control_wer:.1%} |"
)


class Method(NamedTuple):
    name: str
    weights: Sequence[float]
    processors: Callable[[float], list[Any]]


class Accuracy(NamedTuple):
    hits: int
    names_spoken: int
    false_hits: int
    wer: float
    control_wer: float

    @property
    def f1(self) -> float:
        return 2 * self.hits / (self.hits + self.false_hits + self.names_spoken)


def words(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text.lower()))


def measure(utterances: Sequence[Utterance], transcripts: Sequence[str], listed: Sequence[str]) -> Accuracy:
    """A hit is the spoken name, as whole words. Any other listed name, or a repeat, is a false hit."""
    pattern = re.compile(rf"\b(?:{'|'.join(re.escape(words(name)) for name in listed)})\b")
    said, heard = [words(utterance.text) for utterance in utterances], [words(text) for text in transcripts]
    found = [pattern.findall(text) for text in heard]
    hits = sum(words(utterance.name or "") in seen for utterance, seen in zip(utterances, found, strict=True))
    controls = [index for index, utterance in enumerate(utterances) if utterance.name is None]
    return Accuracy(
        hits=hits,
        names_spoken=len(utterances) - len(controls),
        false_hits=sum(map(len, found)) - hits,
        wer=jiwer.wer(said, heard),
        control_wer=jiwer.wer([said[index] for index in controls], [heard[index] for index in controls]),
    )


def methods(tokenizer: Any) -> list[Method]:
    tree = BoostingTree.from_phrases(names(), tokenizer)
    forms = tokenize_phrases(names(), tokenizer).token_ids
    prefixes = sorted({tuple(form[:length]) for form in forms for length in range(1, len(form) + 1)})

    def sequence_bias(weight: float) -> list[Any]:
        return [transformers.SequenceBiasLogitsProcessor([[list(prefix), weight] for prefix in prefixes])]

    return [
        Method("no boosting", [0.0], lambda _: []),
        Method(
            "bystander",
            [0.5, 1.0, 1.5, 2.0, 3.0],
            lambda alpha: [PhraseBoostingLogitsProcessor(tree, alpha=alpha)],
        ),
        Method("sequence_bias", [1.0, 2.0, 3.0, 4.0, 6.0], sequence_bias),
    ]


class SharedAudioCache(transformers.EncoderDecoderCache):
    """Beams of one clip attend to the same audio, so that half of the cache needs no reordering.

    Copying it is most of beam search's time on a CPU.
    """

    def reorder_cache(self, beam_idx: Any) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)


class Whisper:
    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.processor: Any = transformers.WhisperProcessor.from_pretrained(MODEL)
        self.model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
        self.model.to(self.device)

    def encode(self, utterances: Sequence[Utterance]) -> torch.Tensor:
        """[utterances, frames, hidden], computed once for all methods and weights."""
        encoded = []
        for utterance in utterances:
            inputs = self.processor(speak(utterance), sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt")
            encoded.append(self.model.get_encoder()(inputs.input_features.to(self.device)).last_hidden_state)
        return torch.cat(encoded)

    def transcribe(self, encoded: torch.Tensor, processors: list[Any], beams: int) -> list[str]:
        transcripts = []
        for batch in encoded.split(BATCH_SIZE):
            tokens = self.model.generate(
                encoder_outputs=BaseModelOutput(batch),
                past_key_values=SharedAudioCache(transformers.DynamicCache(), transformers.DynamicCache()),
                logits_processor=processors,
                language="en",
                task="transcribe",
                num_beams=beams,
                max_new_tokens=MAX_NEW_TOKENS,
                force_unique_generate_call=True,
            )
            transcripts += self.processor.batch_decode(tokens, skip_special_tokens=True)
        return transcripts


def evaluate(
    whisper: Whisper, encoded: Sequence[torch.Tensor], method: Method, beams: int
) -> Iterator[dict[str, Any]]:
    """A result for each weight that the first half chooses."""
    tuning: dict[float, Accuracy] = {}
    for weight in method.weights:
        transcripts = whisper.transcribe(encoded[0], method.processors(weight), beams)
        tuning[weight] = measure(half(0), transcripts, names())
        print(f"tuning {method.name}, {beams} beams, weight {weight}: {tuning[weight]}", file=sys.stderr)
    chosen = {
        "WER": min(tuning, key=lambda weight: tuning[weight].wer),
        "F1": max(tuning, key=lambda weight: tuning[weight].f1),
    }
    for weight in sorted(set(chosen.values())):
        transcripts = whisper.transcribe(encoded[1], method.processors(weight), beams)
        yield {
            "method": method.name,
            "beams": beams,
            "weight": weight,
            "chosen_by": ", ".join(rule for rule in chosen if chosen[rule] == weight and len(tuning) > 1),
            **measure(half(1), transcripts, names())._asdict(),
            "tuning": {weight: accuracy._asdict() for weight, accuracy in tuning.items()},
            "transcripts": transcripts,
        }


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description="Measure phrase boosting in whisper-tiny on synthetic speech."
    )
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4], help="beam widths (%(default)s)")
    parser.add_argument(
        "--json", type=Path, help="also write the figures, the tuning and the transcripts here"
    )
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    whisper = Whisper()
    encoded = [whisper.encode(half(which)) for which in (0, 1)]
    print(TABLE_HEAD)
    results = []
    for beams, method in product(arguments.beams, methods(whisper.processor.tokenizer)):
        for result in evaluate(whisper, encoded, method, beams):
            print(TABLE_ROW.format(**result), flush=True)
            results.append(result)
    if arguments.json:
        arguments.json.write_text(json.dumps({"format": 1, "results": results}, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
