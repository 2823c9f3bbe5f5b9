"""The kinds of source that the gate recognises, and their backends. A new kind is one more entry here."""

import sys
from dataclasses import dataclass

from ...properties import Law
from ...properties.law import Part


@dataclass(frozen=True)
class Backend:
    """One way of running a source, in a process of its own."""

    name: str
    parts: tuple[Part, ...]
    adapter: str = ""
    """`module:Class` in this package, called with the package's folder and the backend's name."""
    hang_seconds: float = 3.0
    """Processor time for one step, which usually takes milliseconds. Kernels may have to be compiled."""
    share: float = 1.0
    """Its part of a profile's examples. Our own four CPU backends must fit in a minute on two cores."""

    @property
    def interpreted(self) -> bool:
        return self.name == "interpreter"

    def runs(self, law: Law) -> bool:
        return law.part in self.parts and (law.kernel or not self.interpreted)


def _arena_backends(adapter: str, share: float = 1.0) -> tuple[Backend, ...]:
    return (
        Backend("torch", ("arena",), adapter, share=share),
        Backend("interpreter", ("arena",), adapter, hang_seconds=10),
        Backend("cuda", ("arena",), adapter, hang_seconds=40),
    )


@dataclass(frozen=True)
class Kind:
    title: str
    package: str
    """The folder that holds the code, under the source's root or its `src`."""
    marker: str
    """A path inside `package` by which the code is recognised."""
    backends: tuple[Backend, ...]
    notes: tuple[str, ...] = ()


_ART_NOTES = (
    "Memory observations are injected and the model has no Megatron blocks, so ART's floors for those "
    "are not exercised.",
    *["Python 3.12 type syntax was dropped in memory; line numbers are kept."] * (sys.version_info < (3, 12)),
)

KINDS = {
    "bystander": Kind(
        "bystander",
        "accelerated",
        "__init__.py",
        (
            *_arena_backends("ours:OurArena", share=0.65),
            Backend("fitted", ("planner",), "ours:OurPlanner", share=0.6),
            Backend("art", ("planner",), "ours:OurPlanner", share=0.6),
        ),
    ),
    "nemo": Kind(
        "NeMo",
        "nemo",
        "collections/asr/parts/context_biasing/biasing_multi_model.py",
        _arena_backends("nemo:NemoArena"),
        ("The arena starts with 2 slots, 8 states and 32 arcs, so that it fills and grows.",),
    ),
    "art": Kind(
        "ART", "art", "trainer_rank/_impl.py", (Backend("art", ("planner",), "art:ArtPlanner"),), _ART_NOTES
    ),
}

FACTORY = Kind("adapter", "", "", (Backend("adapter", ("arena", "planner"), hang_seconds=10),))

BACKEND_NAMES = sorted({backend.name for kind in (*KINDS.values(), FACTORY) for backend in kind.backends})
