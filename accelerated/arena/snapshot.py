"""The saved form of an arena: its live models in order of arrival, as plain vectors.

It leaves out offsets and all else that can be derived, so the records can change while the format does not,
and a damaged file has few ways to be wrong.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import records
from .account import Resident
from .arguments import MAX_MODELS
from .automaton import Graph, check_graph, pack, unpack
from .records import EosRule
from .store import Store

FORMAT = 1

_SCALARS = ("format", "vocab_size", "bos_state")
_PER_MODEL = ("model_ids", "state_counts", "eos_rules", "alphas", "unk_scores")
_PER_STATE = ("arc_counts", "fail_states", "back_weights", "final_weights")
_PER_ARC = ("arc_tokens", "arc_targets", "arc_weights")
_FLOATS = ("alphas", "unk_scores", "back_weights", "final_weights", "arc_weights")
KEYS = _SCALARS + _PER_MODEL + _PER_STATE + _PER_ARC


def save(store: Store, vocab_size: int) -> dict[str, Tensor]:
    slots, states, arcs = (table.cpu().numpy() for table in store.tables)
    model_ids = np.flatnonzero(slots[:, records.STATE_COUNT])
    model_ids = model_ids[np.argsort(slots[model_ids, records.STATE_OFFSET])]
    live = slots[model_ids]

    def gather(table: np.ndarray, offset: int, count: int) -> np.ndarray:
        return np.concatenate(
            [table[:0], *(table[at : at + n] for at, n in live[:, [offset, count]].tolist())]
        )

    graph = unpack(
        gather(states, records.STATE_OFFSET, records.STATE_COUNT),
        gather(arcs, records.ARC_OFFSET, records.ARC_COUNT),
    )
    entries = {
        "format": FORMAT,
        "vocab_size": vocab_size,
        "bos_state": store.account.bos_state,
        "model_ids": model_ids,
        "state_counts": live[:, records.STATE_COUNT],
        "eos_rules": live[:, records.EOS_RULE],
        "alphas": live[:, records.ALPHA].view(np.float32),
        "unk_scores": live[:, records.UNK_SCORE].view(np.float32),
        **graph._asdict(),
    }
    return {
        key: torch.from_numpy(np.array(value, np.float32 if key in _FLOATS else np.int32))
        for key, value in entries.items()
    }


def load(entries: Mapping[str, Any], vocab_size: int) -> list[Resident]:
    """Check every entry, and rebuild the models."""
    if "format" in entries and (version := int(_read(entries, "format"))) != FORMAT:
        raise ValueError(f"state_dict has format {version}, but this release reads format {FORMAT}")
    if unexpected := sorted(set(entries) - set(KEYS)):
        raise ValueError(f"state_dict has entries that are not an arena's: {', '.join(unexpected)}")
    saved = {key: _read(entries, key) for key in KEYS}
    if saved["vocab_size"] != vocab_size:
        raise ValueError(f"state_dict has vocab_size {saved['vocab_size']}, but the arena has {vocab_size}")
    _check_models(saved)

    residents = []
    bos_state = int(saved["bos_state"])
    states = arcs = slice(0, 0)
    for model_id, state_count, eos_rule, alpha, unk_score in zip(
        *(saved[key].tolist() for key in _PER_MODEL), strict=True
    ):
        states = slice(states.stop, states.stop + state_count)
        arcs = slice(arcs.stop, arcs.stop + int(saved["arc_counts"][states].sum()))
        graph = Graph(**{key: saved[key][states if key in _PER_STATE else arcs] for key in Graph._fields})
        check_graph(
            f"state_dict's model {model_id}", graph, vocab_size, bos_state, unk_score, EosRule(eos_rule)
        )
        residents.append(Resident(model_id, pack(graph, unk_score, EosRule(eos_rule), bos_state), alpha))
    return residents


def _read(entries: Mapping[str, Any], key: str) -> np.ndarray:
    if key not in entries:
        raise ValueError(f"state_dict lacks the entry {key!r}")
    value = entries[key]
    dtype, ndim = torch.float32 if key in _FLOATS else torch.int32, 0 if key in _SCALARS else 1
    if not isinstance(value, Tensor) or value.dtype != dtype or value.ndim != ndim:
        raise ValueError(f"state_dict is damaged: {key!r} must be a {ndim}-d tensor of {dtype}")
    return value.detach().cpu().numpy()


def _check_models(saved: dict[str, np.ndarray]) -> None:
    model_ids = saved["model_ids"]
    lengths = {
        _PER_MODEL: len(model_ids),
        _PER_STATE: saved["state_counts"].sum(),
        _PER_ARC: saved["arc_counts"].sum(),
    }
    for keys, length in lengths.items():
        for key in keys:
            if len(saved[key]) != length:
                raise ValueError(f"state_dict is damaged: {key!r} has {len(saved[key])} values, not {length}")
    sound = {
        "model_ids": ((model_ids >= 0) & (model_ids < MAX_MODELS)).all()
        and len(np.unique(model_ids)) == len(model_ids),
        "state_counts": (saved["state_counts"] > 0).all(),
        "eos_rules": np.isin(saved["eos_rules"], list(EosRule)).all(),
        "alphas": np.isfinite(saved["alphas"]).all(),
        "unk_scores": not np.isnan(saved["unk_scores"]).any(),
    }
    for key, is_sound in sound.items():
        if not is_sound:
            raise ValueError(f"state_dict is damaged: {key!r} holds a value that no arena saves")
