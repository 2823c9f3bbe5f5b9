"""Which architectures the installed release has, and how each is loaded."""

from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from bystander.harness import CannotRun

_MAIN_SPEECH_TO_TEXT = ("whisper", "speech_to_text", "moonshine")
# These need a second model, or take codes of audio.
_NO_MODEL_OF_TEXT = (
    "encoder-decoder",
    "musicgen",
    "musicgen_melody",
    "gemma4_assistant",
    "gemma4_unified_assistant",
)
_NOT_OFFERED = {
    "cpmant": [
        ("right left cached generate", "it ignores attention_mask, and attends both ways in a prompt")
    ],
    "rwkv": [("left generate", "it warns that it ignores attention_mask")],
    "xlnet": [("cached generate", "it attends both ways, so its memory only approximates a whole call")],
}


def _names(task: str) -> dict[str, str]:
    return getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES")


def architectures() -> dict[str, str]:
    """The kind of each. One that has several heads gets its usual one."""
    seq2seq = _names("SEQ_TO_SEQ_CAUSAL_LM").keys()
    hears = {*_names("SPEECH_SEQ_2_SEQ"), *(name for name in seq2seq if _is_named_for_audio(name))}
    kinds = dict.fromkeys(_names("CAUSAL_LM"), "decoder") | dict.fromkeys(_names("MASKED_LM"), "encoder")
    kinds |= dict.fromkeys(seq2seq - hears, "encoder-decoder") | dict.fromkeys(
        _names("CTC"), "speech encoder"
    )
    kinds |= {name: "encoder-decoder" for name in _MAIN_SPEECH_TO_TEXT if name in hears}
    return {name: kinds[name] for name in sorted(kinds) if name not in _NO_MODEL_OF_TEXT}


def _is_named_for_audio(name: str) -> bool:
    return any(word in name for word in ("audio", "music", "asr", "speech", "transcribe"))


def kind_of(config: Any, name: str) -> str:
    """Of a checkpoint, whose head may be another than its architecture's usual one."""
    heads = getattr(config, "architectures", None) or ()
    if getattr(config, "is_encoder_decoder", False):
        return "encoder-decoder"
    if any(head.endswith("ForCausalLM") for head in heads) or getattr(config, "is_decoder", False):
        return "decoder"
    if kind := architectures().get(config.model_type):
        return "decoder" if kind == "encoder-decoder" else kind
    if hasattr(config, "vocab_size") and not hasattr(config, "vision_config"):
        return "encoder"
    raise CannotRun(
        f"{name} is a {config.model_type}, which is no decoder, encoder, encoder-decoder or speech encoder"
    )


def loader_of(config: Any, kind: str) -> Any:
    if kind == "encoder-decoder":
        hears = config.model_type in _names("SPEECH_SEQ_2_SEQ")
        return transformers.AutoModelForSpeechSeq2Seq if hears else transformers.AutoModelForSeq2SeqLM
    if kind == "speech encoder" and config.model_type in _names("CTC"):
        return transformers.AutoModelForCTC
    return transformers.AutoModelForCausalLM if kind == "decoder" else transformers.AutoModel


def ways_not_offered(architecture: str) -> dict[str, str]:
    """Where its source shows that, and its signature does not."""
    return {way: reason for ways, reason in _NOT_OFFERED.get(architecture, ()) for way in ways.split()}
