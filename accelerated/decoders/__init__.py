"""The arena inside real decoders. transformers and NeMo load only when a name that needs them is used."""

from typing import TYPE_CHECKING, Any

from .nemo import install_in_nemo

if TYPE_CHECKING:
    from .logits_processor import PhraseBoostingLogitsProcessor

__all__ = ["PhraseBoostingLogitsProcessor", "install_in_nemo"]


def __getattr__(name: str) -> Any:
    if name != "PhraseBoostingLogitsProcessor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .logits_processor import PhraseBoostingLogitsProcessor

    return PhraseBoostingLogitsProcessor
