"""Speech for a model that hears: each token of a case stands for one fixed piece of noise."""

from typing import Any

import torch
from torch import Tensor

_SAMPLES_PER_TOKEN, _FRAMES_PER_TOKEN = 960, 8
_FEATURE_SIZES = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
_PIECES = 100


class Speech:
    def __init__(self, config: Any, argument: str) -> None:
        self._argument = argument
        config = getattr(config, "encoder_config", config)
        # Whisper takes no mask. Its feature extractor pads or cuts every row to one window.
        has_a_window = hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions")
        self._window_frames = 2 * config.max_source_positions if has_a_window else 0
        shape = (_SAMPLES_PER_TOKEN,)
        if argument == "input_features":
            features = next(getattr(config, name) for name in _FEATURE_SIZES if hasattr(config, name))
            shape = (1 if has_a_window else _FRAMES_PER_TOKEN, features)
        self._pieces = torch.randn(_PIECES, *shape, generator=torch.Generator().manual_seed(0))

    def inputs(self, ids: Tensor, mask: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
        """Padded with zeros."""
        sound = self._pieces.to(ids.device, dtype)[ids]
        sound[~mask] = 0
        sound, mask = sound.flatten(1, 2), mask.repeat_interleave(sound.shape[2], dim=1)
        if self._window_frames:
            return {
                self._argument: torch.nn.functional.pad(sound.mT, (0, self._window_frames - sound.shape[1]))
            }
        return {self._argument: sound, "attention_mask": mask.long()}
