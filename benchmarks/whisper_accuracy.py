"""Recall, false hits and word error rate of whisper-tiny on synthetic speech, boosted and prompted.

    python -m benchmarks.whisper_accuracy [--beams 1 4] [--json FILE]

Needs espeak-ng. No weight is tuned. The short list holds the names that are spoken, and fits in Whisper's
prompt. The long one adds names that are not spoken, and does not fit.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jiwer
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.whisper_speech import SAMPLE_RATE_HZ, Utterance, names, speak, speech_set
from bystander.accelerated import BoostingTree, PhraseBoostingLogitsProcessor
from bystander.accelerated.phrases.tokenization import tokenize_phrases

MODEL = "openai/whisper-tiny"
BATCH_SIZE = 5
MAX_NEW_TOKENS = 40  # Twice the longest sentence; it bounds the loops that too high a weight sets off.
MAX_PROMPT_TOKENS = 224  # Half of the decoder's context: the most that Whisper was trained to read.
TABLE_HEAD = """\
| Beams | Method | List | Names found | In the right case | False hits (clips) | WER | Cased WER | Controls' cased WER |
|---|---|---|---|---|---|---|---|---|"""  # noqa: E501
TABLE_ROW = (
    "| {beams} | {method} | {listed} | {hits} | {cased_hits} | {false_hits} ({false_hit_clips}) "
    "| {wer:.1%} | {cased_wer:.1%} | {control_cased_wer:.1%} |"
)


class Method(NamedTuple):
    name: str
    listed: Sequence[str]
    processors: Sequence[Any] = ()
    prompt_ids: torch.Tensor | None = None
    greedy_only: bool = False  # Beam search takes most of the time, so only the main methods get it.


class Accuracy(NamedTuple):
    hits: int
    cased_hits: int
    false_hits: int
    false_hit_clips: int
    wer: float
    cased_wer: float
    control_cased_wer: float


def words(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text))


def measure(utterances: Sequence[Utterance], transcripts: Sequence[str], listed: Sequence[str]) -> Accuracy:
    """A hit is the spoken name, as whole words. Any other listed name, or a repeat, is a false hit."""
    pattern = re.compile(rf"\b(?:{'|'.join(re.escape(words(name)) for name in listed)})\b", re.IGNORECASE)
    said, heard = [words(utterance.text) for utterance in utterances], [words(text) for text in transcripts]
    hits = cased_hits = 0
    false_hits = []
    for utterance, text in zip(utterances, heard, strict=True):
        name, found = words(utterance.name or ""), pattern.findall(text)
        is_hit = name.lower() in map(str.lower, found)
        hits += is_hit
        cased_hits += name in found
        false_hits.append(len(found) - is_hit)
    controls = [index for index, utterance in enumerate(utterances) if utterance.name is None]
    return Accuracy(
        hits=hits,
        cased_hits=cased_hits,
        false_hits=sum(false_hits),
        false_hit_clips=sum(map(bool, false_hits)),
        wer=jiwer.wer([text.lower() for text in said], [text.lower() for text in heard]),
        cased_wer=jiwer.wer(said, heard),
        control_cased_wer=jiwer.wer(
            [said[index] for index in controls], [heard[index] for index in controls]
        ),
    )


def prompt_of(listed: Sequence[str], tokenizer: Any) -> torch.Tensor:
    """The names as a prompt. Of a list that is too long the end is kept, as in OpenAI's own decoder."""
    for start in range(len(listed)):
        prompt_ids = tokenizer.get_prompt_ids(", ".join(listed[start:]) + ".", return_tensors="pt")
        if len(prompt_ids) <= MAX_PROMPT_TOKENS:
            print(f"the prompt holds {len(listed) - start} of {len(listed)} names", file=sys.stderr)
            return prompt_ids
    raise ValueError("no name fits in a prompt")


def methods(tokenizer: Any, utterances: Sequence[Utterance]) -> Iterator[Method]:
    def boosting(listed: Sequence[str], alpha: float = 1.0) -> list[Any]:
        return [PhraseBoostingLogitsProcessor(BoostingTree.from_phrases(listed, tokenizer), alpha=alpha)]

    # In alphabetical order, a cut takes some of each kind of name.
    short = sorted((utterance.name for utterance in utterances if utterance.name), key=str.lower)
    long = sorted(names(), key=str.lower)
    forms = tokenize_phrases(long, tokenizer).token_ids
    prefixes = sorted({tuple(form[:length]) for form in forms for length in range(1, len(form) + 1)})
    sequence_bias = transformers.SequenceBiasLogitsProcessor([[list(prefix), 2.0] for prefix in prefixes])

    yield Method("no list", [])
    yield Method("bystander, default", short, boosting(short))
    yield Method("`prompt_ids`", short, prompt_ids=prompt_of(short, tokenizer))
    yield Method("both", short, boosting(short), prompt_of(short, tokenizer), greedy_only=True)
    yield Method("bystander, default", long, boosting(long))
    yield Method("bystander, `alpha=2`", long, boosting(long, alpha=2.0), greedy_only=True)
    yield Method("`prompt_ids`, cut to fit", long, prompt_ids=prompt_of(long, tokenizer), greedy_only=True)
    yield Method("`sequence_bias` of 2", long, [sequence_bias], greedy_only=True)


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
        """[utterances, frames, hidden], computed once for all methods."""
        encoded = []
        for utterance in utterances:
            inputs = self.processor(speak(utterance), sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt")
            encoded.append(self.model.get_encoder()(inputs.input_features.to(self.device)).last_hidden_state)
        return torch.cat(encoded)

    def transcribe(
        self,
        encoded: torch.Tensor,
        processors: Sequence[Any],
        beams: int,
        prompt_ids: torch.Tensor | None = None,
    ) -> list[str]:
        transcripts = []
        for batch in encoded.split(BATCH_SIZE):
            tokens = self.model.generate(
                encoder_outputs=BaseModelOutput(batch),
                past_key_values=SharedAudioCache(transformers.DynamicCache(), transformers.DynamicCache()),
                logits_processor=list(processors),
                prompt_ids=None if prompt_ids is None else prompt_ids.to(self.device),
                language="en",
                task="transcribe",
                num_beams=beams,
                max_new_tokens=MAX_NEW_TOKENS,
                force_unique_generate_call=True,
            )
            after_prompt = tokens[:, 0 if prompt_ids is None else len(prompt_ids) :]
            transcripts += self.processor.batch_decode(after_prompt, skip_special_tokens=True)
        return transcripts


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description="Measure phrase boosting in whisper-tiny on synthetic speech."
    )
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4], help="beam widths (%(default)s)")
    parser.add_argument("--json", type=Path, help="also write the figures and the transcripts here")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    whisper = Whisper()
    utterances = speech_set()
    encoded = whisper.encode(utterances)
    print(TABLE_HEAD)
    results = []
    for beams, method in product(arguments.beams, methods(whisper.processor.tokenizer, utterances)):
        if method.greedy_only and beams > 1:
            continue
        transcripts = whisper.transcribe(encoded, method.processors, beams, method.prompt_ids)
        accuracy = measure(utterances, transcripts, names())
        result = {"beams": beams, "method": method.name, "listed": len(method.listed), **accuracy._asdict()}
        print(TABLE_ROW.format(**result), flush=True)
        results.append(result | {"transcripts": transcripts})
    if arguments.json:
        arguments.json.write_text(json.dumps({"format": 2, "results": results}, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
