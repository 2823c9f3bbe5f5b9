"""Asks each way's question of a model in plain Torch, with none of the harness's calls or comparison.

Each function gives the largest gap between two runs that should agree, relative to the outputs' size.
"""

import inspect

import torch
from transformers import DataCollatorWithFlattening

LENGTHS = (3, 9, 14, 27)
CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state", "mems")


def _rows(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(10, 90, (length,), generator=generator) for length in LENGTHS]


def _gap(pairs):
    gaps = [(one - other).abs().max() / one.std() for one, other in pairs]
    return float(torch.stack(gaps).nan_to_num(torch.inf).max())


def _takes(model, **arguments):
    return {
        name: value
        for name, value in arguments.items()
        if name in inspect.signature(model.forward).parameters
    }


def _scores(result):
    return result["logits"] if "logits" in result else result["last_hidden_state"]


def _padded(rows, side, value):
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value, padding_side=side)


def _batch(model, rows, side):
    """A row of a speech model's is a waveform or features, with 960 samples or 8 frames for each id."""
    if model.main_input_name == "input_ids":
        config = model.config.get_text_config(decoder=True)
        pad = getattr(config, "pad_token_id", None) or 0
    else:
        size = next(
            filter(
                None,
                (
                    getattr(c, n, 0)
                    for c in (model.config, getattr(model.config, "encoder_config", 0))
                    for n in ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
                ),
            ),
            0,
        )
        shape = (960,) if model.main_input_name == "input_values" else (8, size)
        noise = torch.randn(100, *shape, generator=torch.Generator().manual_seed(1))
        rows, pad = [noise[row].flatten(0, 1) for row in rows], 0
    mask = _padded([torch.ones(len(row), dtype=torch.int64) for row in rows], side, 0)
    return {model.main_input_name: _padded(rows, side, pad), **_takes(model, attention_mask=mask)}


def _call(model, rows, side, answers=None):
    batch = _batch(model, rows, side)
    if side == "left":
        batch |= _takes(model, position_ids=(batch["attention_mask"].cumsum(1) - 1).clamp(min=0))
    if answers:
        batch |= {
            f"decoder_{name}": value
            for name, value in {
                "input_ids": _padded(answers, side, 1),
                "attention_mask": _padded([torch.ones_like(each) for each in answers], side, 0),
            }.items()
        }
    return _scores(model(**batch, **_takes(model, use_cache=False)))


def right(model):
    rows, answers = _rows(), _rows(1)[::-1] if model.config.is_encoder_decoder else None
    alone = [_call(model, [row], "right", answers and [answers[i]])[0] for i, row in enumerate(rows)]
    return _gap(
        (own, both[: len(own)]) for own, both in zip(alone, _call(model, rows, "right", answers), strict=True)
    )


def left(model):
    pairs = zip(_rows(), _call(model, _rows(), "left"), strict=True)
    return _gap((_call(model, [row], "left")[0], both[-len(row) :]) for row, both in pairs)


def _packed(model, collator):
    def call(rows):
        batch = collator([{"input_ids": row.tolist()} for row in rows])
        del batch["labels"]
        return _scores(model(**batch, use_cache=False))[0]

    return _gap(zip([call([row]) for row in _rows()], call(_rows()).split(LENGTHS), strict=True))


def packed(model):
    return _packed(model, DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True))


def positions(model):
    return _packed(model, DataCollatorWithFlattening())


def cached(model):
    """Decoding, chunks, a reordering and a rewind. One that raises is left out."""
    ids, name = (
        torch.stack([_rows(seed)[-1] for seed in (0, 1)]),
        next(iter(_takes(model, **dict.fromkeys(CACHE_NAMES)))),
    )
    heard = _batch(model, [_rows(2)[1]] * 2, "right") if model.config.is_encoder_decoder else {}

    def feed(chunk, cache, start):
        places = torch.arange(start, start + chunk.shape[1])
        given = (
            {"decoder_input_ids": chunk, **heard}
            if heard
            else {"input_ids": chunk, **_takes(model, position_ids=places.expand(2, -1))}
        )
        result = model(**given, **{name: cache}, use_cache=True, **_takes(model, cache_position=places))
        return _scores(result), result[name]

    def in_chunks(sizes, change=None):
        cache, start, outputs, rows = None, 0, [], ids
        for size in sizes:
            scores, cache = feed(rows[:, start : start + size], cache, start)
            outputs, start = [*outputs, scores], start + size
            if change == "reorder" and len(outputs) == 1:
                cache.reorder_cache(torch.tensor([1, 0]))
                outputs, rows = [scores.flip(0)], ids.flip(0)
            if change == "rewind" and len(outputs) == 1:
                cache = feed(ids[:, -1:], cache, start)[1]
                cache.crop(-1)
        return torch.cat(outputs, 1).flip(0) if change == "reorder" else torch.cat(outputs, 1)

    whole, gaps = in_chunks([27]), []
    for script in (
        ([1] * 27,),
        ([20, *[1] * 7],),
        ([1, 2, 7, 17],),
        ([3, *[1] * 24], "reorder"),
        ([3, *[1] * 24], "rewind"),
    ):
        try:
            gaps.append(_gap([(whole, in_chunks(*script))]))
        except Exception:
            continue
    return max(gaps)


def generate(model):
    def scores(rows):
        batch = _batch(model, rows, "right" if model.config.is_encoder_decoder else "left")
        options = {"max_new_tokens": 3, "do_sample": False, "eos_token_id": 127, "pad_token_id": 1}
        return torch.stack(
            model.generate(**batch, **options, output_logits=True, return_dict_in_generate=True).logits, 1
        )

    alone = [scores([row])[0] for row in _rows()]
    return _gap((own, both[: len(own)]) for own, both in zip(alone, scores(_rows()), strict=True))


WAYS = {way.__name__: torch.no_grad()(way) for way in (right, left, packed, positions, cached, generate)}
