"""A user's own decoder, with transformers' calling convention and none of its code."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import nn

from bystander.harness import Gate

gate = Gate()


class Cache:
    def __init__(self, fault):
        self.keys, self.fault = None, fault

    def reorder_cache(self, order):
        if self.fault != "no_reorder":
            self.keys = self.keys[order]

    def crop(self, count):
        self.keys = self.keys[:, : -1 if self.fault == "short_rewind" else count]


class Decoder(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.words, self.places = fault, nn.Embedding(100, 8), nn.Embedding(64, 8)

    def forward(
        self,
        input_ids,
        attention_mask=None,
        position_ids=None,
        past_key_values=None,
        use_cache=False,
        seq_idx=None,
    ):
        cache, size = past_key_values or Cache(self.fault), input_ids.shape[1]
        if self.fault == "one_at_a_time" and past_key_values and size > 1:
            raise ValueError("only one token may follow a cache")
        if self.fault == "picky_and_wrong" and size < 4:
            raise ValueError("too short")
        if position_ids is None or self.fault in ("own_positions", "picky_and_wrong"):
            position_ids = torch.arange(size) + (0 if cache.keys is None else cache.keys.shape[1])
        x = self.words(input_ids) + self.places(position_ids % 64)
        cache.keys = x if cache.keys is None else torch.cat([cache.keys, x], dim=1)
        places = torch.arange(cache.keys.shape[1])
        seen = (places[-size:, None] >= places) | (self.fault == "not_causal" and past_key_values is None)
        if attention_mask is not None and self.fault != "not_causal":
            seen = seen & attention_mask.bool()[:, None]
        if seq_idx is not None and self.fault != "no_boundaries":
            seen = seen & (seq_idx[:, :, None] == seq_idx[:, None])
        scores = (x @ cache.keys.mT / 8).masked_fill(~seen, -1e9)
        return SimpleNamespace(logits=scores.softmax(-1) @ cache.keys, past_key_values=cache)

    def generate(self, input_ids, attention_mask, max_new_tokens, logits_processor, **options):
        for _ in range(max_new_tokens):
            positions = (attention_mask.cumsum(1) - 1).clamp(min=0)
            scores = self(input_ids, attention_mask, positions).logits[:, -1].repeat(1, 16)
            input_ids = torch.cat([input_ids, logits_processor[0](input_ids, scores).argmax(1)[:, None]], 1)
            attention_mask = nn.functional.pad(attention_mask, (0, 1), value=1)
            if self.fault == "forgets_the_mask":
                attention_mask = torch.ones_like(attention_mask)


for fault in (
    *("sound", "not_causal", "own_positions", "no_boundaries", "no_reorder", "short_rewind"),
    *("forgets_the_mask", "one_at_a_time", "picky_and_wrong"),
):
    gate.model(partial(Decoder, fault), name=fault)
gate.model(lambda: 1 / 0, name="unbuilt", kind="decoder")
gate.model(
    partial(Decoder, "own_positions"), name="declined", not_offered={"left": "it counts from the edge"}
)


class Scorer(nn.Module):
    """Its padding moves all features alike, which a softmax over them would hide."""

    def __init__(self, features):
        super().__init__()
        self.words, self.shifts = nn.Embedding(100, features), nn.Embedding(100, 1)

    def forward(self, input_ids, attention_mask):
        return self.words(input_ids) + self.shifts(input_ids).mean(1, keepdim=True)


class Strict(Decoder):
    """It needs a mask, and returns a tuple."""

    def forward(self, input_ids, attention_mask, position_ids=None, past_key_values=None, seq_idx=None):
        result = super().forward(input_ids, attention_mask, position_ids, past_key_values, seq_idx=seq_idx)
        return result.logits, result.past_key_values


class Subclass(Decoder):
    def forward(self, input_ids, **others):
        return super().forward(input_ids, **others)


class Wrapper(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.inner = Decoder(fault)

    def forward(self, *arguments, **others):
        return self.inner(*arguments, **others)


class Nameless(nn.Module):
    def forward(self, x):
        return x


for features in (1, 8):
    gate.model(partial(Scorer, features), name=f"scorer_of_{features}")
for fault in ("sound", "no_reorder"):
    for kind in (Strict, Subclass, Wrapper):
        gate.model(partial(kind, fault), name=f"{kind.__name__}_{fault}", kind="decoder")
gate.model(Nameless, kind="encoder")
