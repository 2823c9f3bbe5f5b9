"""The arena's `step` and the logits processor, as streams of tokens."""

from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from bystander.properties import PerRow, PerToken

from .masked import PHRASE_LISTS, require_transformers

# With so few tokens, texts often match a phrase.
_VOCAB = 2

TOKENS = {"tokens": PerToken(0, _VOCAB - 1, dtype=int)}
TOKENS_AND_LISTS = {**TOKENS, "phrase_list": PerRow(-1, len(PHRASE_LISTS) - 1, dtype=int)}


@cache
def _arena(accelerated: ModuleType) -> tuple[Any, Tensor]:
    """With the id of each phrase list's model. The last is that of none."""
    arena = accelerated.BiasingArena(_VOCAB, use_triton=False)
    trees = (accelerated.BoostingTree.from_token_ids(phrases, _VOCAB) for phrases in PHRASE_LISTS)
    return arena, torch.tensor([*(arena.add_model(tree, 1.0) for tree in trees), -1])


def step(
    accelerated: ModuleType, tokens: Tensor, phrase_list: Tensor, state: Tensor | None, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """The arena's state after each token. Each comes from one `step` over the chunk up to that token."""
    arena, model_ids = _arena(accelerated)
    rows, size = tokens.shape
    before = arena.get_init_states(rows) if state is None else state
    is_read = mask[:, None, -size:] & torch.ones(size, size, dtype=torch.bool).tril()
    prefixes = tokens[:, None].where(is_read, -1).flatten(0, 1)  # A token of -1 is skipped.
    after = arena.step(
        before.repeat_interleave(size), prefixes, model_ids[phrase_list].repeat_interleave(size)
    )
    return after.view(rows, size), after.view(rows, size)[:, -1]


@cache
def _processor(accelerated: ModuleType) -> Any:
    require_transformers()
    tree = accelerated.BoostingTree.from_token_ids(PHRASE_LISTS[0], _VOCAB)
    return accelerated.PhraseBoostingLogitsProcessor(tree)


def boosts(accelerated: ModuleType, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """One processor serves every stream, a token at a time. The state is the text, as in `generate`."""
    text = tokens if state is None else torch.cat([state, tokens], dim=1)
    ends = range(text.shape[1] - tokens.shape[1] + 1, text.shape[1] + 1)
    scores = [_processor(accelerated)(text[:, :end], torch.zeros(len(text), _VOCAB)) for end in ends]
    return torch.stack(scores, dim=1), text
