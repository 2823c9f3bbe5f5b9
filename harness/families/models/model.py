"""A module with transformers' calling convention: what it takes, and one plain way to call it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from hypothesis import reject
from torch import Tensor

from ....properties.trace import trace
from ...core.errors import CannotRun, Unsupported
from .signature import MAIN_INPUTS, SPEECH_INPUTS, has_any_keyword, main_input, parameters_of
from .speech import Speech

KINDS = ("decoder", "encoder", "encoder-decoder", "speech encoder")
FIRST_ID, LAST_ID = 5, 99
_MAX_COMPARED_FEATURES = 128
# About four standard deviations of a normal distribution.
_OFFSET_IN_MEDIAN_DEVIATIONS = 6
_IF_OUT_OF_RANGE = (
    f". It gets ids up to {LAST_ID}. If it has few positions, lower --max-tokens, or max_tokens= in a gate"
)


def kind_of(module: Any) -> str:
    config = getattr(module, "config", None)
    if getattr(config, "is_encoder_decoder", False):
        return "encoder-decoder"
    parameters = parameters_of(module)
    if main_input(parameters) in SPEECH_INPUTS:
        return "speech encoder"
    generates = getattr(module, "can_generate", lambda: hasattr(module, "generate"))()
    return (
        "decoder"
        if generates or ("use_cache" in parameters and not hasattr(module, "can_generate"))
        else "encoder"
    )


def sentence(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0][:200]
    advice = _IF_OUT_OF_RANGE if isinstance(error, IndexError) and "in self" in first_line else ""
    return f"{type(error).__name__}: {first_line}{advice}"


@contextmanager
def refusing_aloud() -> Iterator[None]:
    """Only a silent difference is a fault. A want of memory or of a package is the machine's."""
    try:
        yield
    except (Unsupported, CannotRun):
        raise
    except (MemoryError, torch.OutOfMemoryError, ImportError) as error:
        raise CannotRun(sentence(error)) from None
    except Exception as error:
        trace.declined = f"it raises {sentence(error)}"
        reject()


def field_of(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)


class Model:
    def __init__(self, module: torch.nn.Module, kind: str) -> None:
        self.module: Any = module.eval()
        self.kind = kind
        self._parameters, self._offset = parameters_of(module), 0.0
        self.takes_any_keyword = has_any_keyword(self._parameters)
        config: Any = getattr(module, "config", None)
        self.config: Any = (
            config.get_text_config(decoder=True) if hasattr(config, "get_text_config") else config
        )
        if (source := main_input(self._parameters)) is None:
            raise CannotRun(f"its forward must take one of {', '.join(MAIN_INPUTS)}")
        self._speech = Speech(config, source) if source in SPEECH_INPUTS else None
        pad_id = getattr(self.config, "pad_token_id", None)
        self.pad_id: int = pad_id if isinstance(pad_id, int) and 0 <= pad_id < self._vocabulary_size else 0

    @property
    def _vocabulary_size(self) -> int:
        return getattr(self.config, "vocab_size", None) or LAST_ID + 1

    @cached_property
    def _ordinary_ids(self) -> Tensor:
        """For each declared id, itself or the next one that has no special meaning."""
        settings = vars(self.config) if hasattr(self.config, "__dict__") else {}
        special = {value for name, value in settings.items() if "token_i" in name and isinstance(value, int)}
        ordinary = [
            id for id in range(min(self._vocabulary_size, 2 * LAST_ID)) if id not in {*special, self.pad_id}
        ]
        return torch.tensor(
            [
                next((n for n in ordinary if n >= id), ordinary[id % len(ordinary)])
                for id in range(LAST_ID + 1)
            ]
        )

    @property
    def like(self) -> Tensor:
        """A tensor with the module's device and dtype."""
        return next((each for each in self.module.parameters() if each.is_floating_point()), torch.empty(0))

    def takes(self, name: str) -> bool:
        return name in self._parameters

    def tokens(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        ids = self._ordinary_ids.to(ids.device)[ids]
        return ids if mask is None else ids.masked_fill(~mask, self.pad_id)

    def source(self, ids: Tensor, mask: Tensor) -> dict[str, Tensor]:
        """As a tokenizer or a feature extractor gives it."""
        if self._speech:
            return self._speech.inputs(ids, mask, self.like.dtype)
        return {"input_ids": self.tokens(ids, mask), "attention_mask": mask.long()}

    def named(self, **arguments: object) -> dict[str, Any]:
        """Those that the module has a parameter for."""
        return {name: value for name, value in arguments.items() if self.takes(name)}

    def mask_if_required(self, rows: int, tokens: int) -> dict[str, Tensor]:
        """For rows with no padding, which get no mask if the module can do without."""
        mask = self._parameters.get("attention_mask")
        if mask is None or mask.default is not mask.empty:
            return {}
        return {"attention_mask": torch.ones(rows, tokens, dtype=torch.int64)}

    def move_from_zero(self, usual_scores: Tensor) -> None:
        """Sets a constant that is added to all scores.

        Far from zero, `rtol` covers their rounding, which would otherwise be measured in every case.
        """
        middle = usual_scores.median()
        offset = _OFFSET_IN_MEDIAN_DEVIATIONS * (usual_scores - middle).abs().median()
        self._offset = float(offset.copysign(middle).nan_to_num(0, 0, 0))

    def compared(self, scores: Tensor) -> Tensor:
        """Some of the last dimension's features. In half precision, adding to them would cost digits."""
        scores = scores[..., :: max(1, scores.shape[-1] // _MAX_COMPARED_FEATURES)]
        return scores + self._offset if scores.element_size() >= 4 else scores

    def __call__(self, **arguments: object) -> tuple[Tensor, Any]:
        """Its logits or hidden states as they are compared, and its whole result."""
        on_its_device = {
            n: v.to(self.like.device) if isinstance(v, Tensor) else v for n, v in arguments.items()
        }
        with torch.no_grad():
            result = self.module(**on_its_device)
        named = (field_of(result, name) for name in ("logits", "last_hidden_state"))
        scores = next((each for each in named if each is not None), result)
        return self.compared(scores if isinstance(scores, Tensor) else scores[0]), result

    def plain(self, ids: Tensor, mask: Tensor, **others: object) -> Tensor:
        return self(**self.named(**self.source(ids, mask), use_cache=False, **others))[0]


class Built:
    """Builds a model when it is first wanted. If that or the plainest call fails, no way can be judged."""

    def __init__(self, build: Callable[[], Any], name: str, kind: str | None) -> None:
        self._build, self._name, self._kind = build, name, kind
        self._outcome: Model | CannotRun | None = None

    def _tried(self) -> Model:
        module = self._build()
        if not isinstance(module, torch.nn.Module):
            raise CannotRun(f"its build function must return a torch.nn.Module, not {type(module).__name__}")
        model = Model(module, self._kind or kind_of(module))
        ids = torch.arange(FIRST_ID, FIRST_ID + 6)[None]
        scores = model.plain(
            ids, ids > 0, **({"decoder_input_ids": ids} if model.kind == "encoder-decoder" else {})
        )
        if scores.ndim != 3 or (model.kind != "speech encoder" and scores.shape[:2] != ids.shape):
            raise CannotRun(f"it gives {list(scores.shape)} for ids of [1, 6], and not [1, 6, features]")
        if scores.isnan().any():
            raise CannotRun("it gives NaN for one row with no padding")
        model.move_from_zero(scores)
        return model

    def __call__(self) -> Model:
        if self._outcome is None:
            try:
                self._outcome = self._tried()
            except Exception as error:
                reason = str(error) if isinstance(error, CannotRun) else sentence(error)
                self._outcome = CannotRun(f"{self._name} cannot be built and run: {reason}")
        if isinstance(self._outcome, CannotRun):
            raise self._outcome
        return self._outcome
