"""Shows in plain Torch, with no code of bystander's, which of a member's outputs depend on the others."""

import torch

from .designs import Evidence, gap_in_margins


def passing_through(members, steps):
    """Members that come one after another. The last is watched."""
    history = []
    for id in range(members):
        history += [("add", id), *[("step", [id])] * steps, ("remove", id)]
    return history, members - 1


def full_pool(slots):
    ids = list(range(slots))
    return [*(("add", id) for id in ids), *[("step", ids)] * 5], ids[-1]


def options(id):
    """Members 0 and 3 share a prompt and differ in their adapter."""
    return {"seed": 1 + id % 9, "prompt": id % 3, "adapter": id // 3 % 3}


def measure(design):
    evidence = Evidence()
    witnesses = [full_pool(design.slots), passing_through(4, 2), passing_through(6, 1)]
    witnesses += [passing_through(17, 1), passing_through(65, 1), passing_through(3, 43)]
    for history, watched in witnesses:
        own = [
            (verb, [watched] if verb == "step" else watched) for verb, who in history if _has(who, watched)
        ]
        alone, together = _views(design, own, watched), _views(design, history, watched)
        if alone is None:
            evidence.refused += 1
        elif together is None:
            evidence.add({design.ROOT: float("inf")})
        else:
            evidence.add({name: _gap(design, alone[name], together[name]) for name in alone})
    return evidence


def _has(who, id):
    return id in who if isinstance(who, list) else id == who


def _gap(design, expected, actual):
    if not expected.is_floating_point():
        return 0.0 if torch.equal(expected, actual) else float("inf")
    precision = torch.finfo(expected.dtype).eps
    return gap_in_margins(
        expected, actual, precision=precision, unit=design.floor * design.scale * design.gain
    )


def _views(design, history, watched):
    """Each output of the watched member over its steps, or None if the engine raises."""
    engine, views = design.load().Engine(design.slots), []  # A new module, so every cache starts empty.
    try:
        for verb, who in history:
            if verb == "add":
                engine.add(who, **options(who))
            elif verb == "remove":
                engine.remove(who)
            else:
                by_member = dict(zip(who, engine.step(who), strict=True))
                if watched in by_member:
                    views.append(design.unpack(by_member[watched]))
    except RuntimeError:
        return None
    return {name: torch.stack([view[name] for view in views]) for name in views[0]}
