"""The weights that a request can name: a model, or the main model inside a context."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from typing import Any, cast

import torch

from ..planner import PackedGroup
from . import trial
from .decoder import Decoder, Labels
from .graphs import Forward
from .refusals import check_distinct

Switch = Callable[[], AbstractContextManager[Any]]
_sizes = attrgetter("hidden_size", "num_layers", "vocab_size", "dtype_bytes")


class Checkpoint:
    """A model of its own."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder

    def trains(self) -> bool:
        """Whether a forward with gradients builds a graph."""
        return any(parameter.requires_grad for parameter in self.decoder.wrapped.model.parameters())

    def check(self, group: PackedGroup) -> Labels:
        return self.decoder.check(group)

    def run(self, group: PackedGroup, labels: Labels) -> Forward:
        return self.decoder.run(group, labels, group.grad_enabled)

    def run_idle(self, grad_enabled: bool) -> Forward:
        """A forward for nothing but the collectives that the other ranks' forwards make."""
        group = trial.tiny_group(self.decoder.shape, grad_enabled=grad_enabled, logits=False)
        return self.run(group, {})._replace(outputs=[])


class Switched(Checkpoint):
    """The main model inside a context. It builds no graph, because a backward would run outside that."""

    def __init__(self, decoder: Decoder, name: str, switch: Switch) -> None:
        super().__init__(decoder)
        self._name = name
        self._switch = switch
        with self._entered():
            decoder.try_out()

    def trains(self) -> bool:
        return False

    def check(self, group: PackedGroup) -> Labels:
        if group.grad_enabled:
            with self._entered():
                trains = super().trains()
            if trains:
                raise ValueError(
                    f"request {group.request_indices[0]} needs gradients from checkpoint {self._name!r}, but "
                    "their backward would run after its context has ended: pass no_grad=True"
                )
        return super().check(group)

    def run(self, group: PackedGroup, labels: Labels) -> Forward:
        with self._entered():
            return self.decoder.run(group, labels, grad_enabled=False)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        # A context acts on the parameters that the model shows, and those must be the ones that last.
        self.decoder.wrapped.reshard()
        context = self._switch()
        if not isinstance(context, AbstractContextManager):
            raise ValueError(
                f"checkpoint {self._name!r} must return a context manager, got {type(context).__name__}"
            )
        with context as given:
            if isinstance(given, torch.nn.Module) and given not in self.decoder.wrapped.root.modules():
                raise ValueError(
                    f"the context of checkpoint {self._name!r} gives another model, which would not be run: "
                    "pass that model as the checkpoint"
                )
            yield


def read_checkpoint(name: Any, given: Any, main: Decoder) -> Checkpoint:
    if not isinstance(name, str):
        raise ValueError(f"checkpoints must be named by strings, got {name!r}")
    if isinstance(given, torch.nn.Module):
        decoder = type(main)(given)
        check_distinct(name, given, main.wrapped.root)
        if _sizes(decoder.shape) != _sizes(main.shape):
            raise ValueError(f"checkpoint {name!r} has {decoder.shape}, but the model has {main.shape}")
        return Checkpoint(decoder)
    if isinstance(given, AbstractContextManager) or not callable(given):
        raise ValueError(
            f"checkpoint {name!r} must be a model, or a function that returns a context manager (such as "
            f"model.disable_adapter, without the call); got {type(given).__name__}"
        )
    owner: Any = getattr(given, "__self__", None)
    ours = set(main.wrapped.root.parameters())
    if hasattr(owner, "get_output_embeddings") and ours.isdisjoint(owner.parameters()):
        raise ValueError(
            f"checkpoint {name!r} is a method of another model, so it would leave this one as it is and the "
            "two would never differ"
        )
    return Switched(main, name, cast(Switch, given))
