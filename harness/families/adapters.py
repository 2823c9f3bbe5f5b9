"""`gate.arena` and `gate.planner`: an adapter for one of the two protocols, as a target."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...properties import LAWS, Law
from ...properties.arena import protocol as arena_protocol
from ...properties.arena.cases import History
from ...properties.arena.rewriting import comparable_history, note_rewriting
from ...properties.arena.snapshot import snapshot as arena_snapshot
from ...properties.arena.strategies import histories
from ...properties.planner import protocol as planner_protocol
from ...properties.planner.cases import Mix
from ...properties.planner.snapshot import snapshot as planner_snapshot
from ...properties.planner.strategies import boundary_mixes
from ...properties.trace import Peer, trace
from ..core.declarations import Fields, Snapshot, Target
from ..core.errors import CannotRun, did_you_mean
from .arena_deferrals import deferring
from .calling import device_of, name_of, require_parameters, wanted

_ARENA_MEMBERS = ("features", "scorings", "comparable", "build", "new_arena")
_PLANNER_MEMBERS = ("features", "new_planner")


def _require_known_features(subject: Any) -> None:
    """A misspelt feature would switch its laws off."""
    if isinstance(subject.features, str):
        raise CannotRun(f"features must be a set of names, not the text {subject.features!r}")
    known: set[str] = set()
    for method, protocol in (("new_arena", arena_protocol), ("new_planner", planner_protocol)):
        if hasattr(subject, method):
            known |= protocol.FEATURES
    if unknown := set(subject.features) - known:
        feature = min(unknown, key=str)
        advice = did_you_mean(str(feature).lower(), known, f"There are {', '.join(sorted(known))}.")
        raise CannotRun(f"there is no feature {feature!r}. {advice}")


def _opener(adapter: Callable[..., Any], members: Sequence[str]) -> Callable[[str], Any]:
    require_parameters(adapter, (), ["backend", "device"], "a default value")

    def open(backend: str) -> Any:
        subject = adapter(**wanted(adapter, backend=backend, device=device_of(backend)))
        if missing := [name for name in members if not hasattr(subject, name)]:
            raise CannotRun(f"{name_of(adapter)}() gave a subject without {', '.join(missing)}")
        _require_known_features(subject)
        return subject

    return open


class _WithFeatures:
    """A subject that lists only the features that it shares with another."""

    def __init__(self, subject: Any, features: frozenset[str]) -> None:
        self._subject, self.features = subject, features

    def __getattr__(self, name: str) -> Any:
        return getattr(self._subject, name)


def _arena_snapshot(subject: Any, given: History, peer: Peer) -> Fields:
    """On the nearest case for which the subject promises anything."""
    if (case := comparable_history(subject, given)) != given:
        trace.ran_instead = case
    # Two projects store the same tree in different sizes.
    features = peer.features if peer.is_same_project else peer.features - {"layout"}
    return arena_snapshot(_WithFeatures(subject, features), case)  # pyright: ignore[reportArgumentType]


def _planner_snapshot(subject: Any, case: Mix, peer: Peer) -> Fields:
    return planner_snapshot(_WithFeatures(subject, peer.features), case)  # pyright: ignore[reportArgumentType]


def _for_an_adapter(law: Law[Any]) -> Law[Any]:
    """The tree laws take each list as it was drawn."""
    if law.case_type is not History:
        return law

    def check(subject: Any, case: Any) -> None:
        note_rewriting(subject, case)
        law.check(subject, case)

    return replace(law, check=deferring(replace(law, check=check)))


def arena(adapter: Callable[..., Any], name: str, backends: tuple[str, ...], kernels: bool) -> Target:
    laws = [_for_an_adapter(law) for law in LAWS.values() if law.part == "arena"]
    snapshot = Snapshot(History, lambda scope: histories(scope, refusals=0, reloads=0), _arena_snapshot)
    return Target(name, laws, _opener(adapter, _ARENA_MEMBERS), backends, snapshot, kernels)


def planner(adapter: Callable[..., Any], name: str, backends: Sequence[str]) -> Target:
    if isinstance(backends, str) or not backends:
        raise CannotRun(f"backends must be a list of names, not {backends!r}")
    laws = [law for law in LAWS.values() if law.part == "planner"]
    snapshot = Snapshot(Mix, boundary_mixes, _planner_snapshot)
    return Target(name, laws, _opener(adapter, _PLANNER_MEMBERS), tuple(backends), snapshot)
