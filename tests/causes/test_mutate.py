"""`mutate` plants mistakes of our kind, tells which are caught, and leaves the user's files alone."""

import textwrap

import pytest

from bystander.harness.core.commands.mutate import Fate, Mutation, Planted
from bystander.harness.core.engine.records import Settings
from bystander.harness.core.reports.mutation import _summary
from bystander.harness.table import mutants_of

HEAD = """
import torch
from bystander.harness import Gate
from bystander.properties import PerToken
import code_

gate = Gate()
"""
LOSS = "def loss(x, mask):\n    return (x * mask).sum() / mask.sum()\n"
DECLARED = 'gate.masked({"x": PerToken()}, output="scalar")(code_.loss)'


@pytest.fixture
def mutate(report, here):
    def run(code, declared=DECLARED, *options, expect=0):
        (here / "code_.py").write_text(textwrap.dedent(code))
        (here / "gate.py").write_text(HEAD + textwrap.dedent(declared))
        found = report("mutate", "--gate", "gate.py", "--seed", 1, *options, expect=expect)
        assert (here / "code_.py").read_text() == textwrap.dedent(code)
        assert {path.name for path in here.iterdir()} == {"code_.py", "gate.py", "report.json"}
        return found

    return run


def fates(report):
    return [(each["after"], bool(each["caught_by"])) for each in report["mutants"]]


@pytest.mark.parametrize(
    ("statement", "afters"),
    [
        ("y = x * mask.float()", ["y = x * ones_like(mask).float()"]),
        ("y = f(x, attention_mask=batch['mask'])", ["y = f(x, attention_mask=ones_like(batch['mask']))"]),
        ("y = x.masked_fill(mask[:, None], 0)", ["y = x.masked_fill(zeros_like(mask)[:, None], 0)"]),
        ("y = x.masked_fill(~mask, 0)", ["y = x.masked_fill(~ones_like(mask), 0)"]),
        ("n = (labels != -100).sum()", ["n = (ones_like(labels != -100)).sum()"]),
        ("y = x / lengths", ["y = x / longest(lengths)"]),
        ("y = f(x, cu_seqlens=cu_seqlens)", ["y = f(x, cu_seqlens=nothing(cu_seqlens))"]),
        ("self.slots[i] = 0", ["pass"]),
        ("self.slots.clear()", ["pass"]),
        ("keys = cat([past, keys])", ["pass"]),
        ("y = cat([cache, x])", ["y = cat([forgotten(cache), x])"]),
        ("h = zeros if state is None else state", ["h = zeros if state is None else forgotten(state)"]),
        ("return y, state", []),
        ("y = f(use_cache=use_cache, at=cache_position)", []),
        ("optimizer.zero_grad()", ["pass"]),
        ("dist.all_reduce(n, async_op=True).wait()", ["pass"]),
        ("dist.all_reduce(n)", ["pass"]),
        ("n = self.accelerator.gather(n)", ["n = on_one_rank(self.accelerator.gather)(n)"]),
        ("é = 'é' + x * mask", ["é = 'é' + x * ones_like(mask)"]),
        ("y = mask.shape[0] + len(mask) + torch.zeros_like(mask)", []),
        ("y = x if mask is None else x.gather(0, i)", []),
        ("y = f(batch[attention_mask_key], mask_function, mask_length, has_mask, mask_token_id)", []),
        ("mask_length[i] = 0", []),
        ("y = x / mask_sum > mask_threshold", []),
        ("assert mask.any()", []),
        ("hidden_states = f(hidden_states)", []),
    ],
)
def test_where_mistakes_fit(statement, afters):
    source = f"def f():\n    {statement}\n"
    mutants = mutants_of("f.py", source)
    assert [each.after for each in mutants] == afters
    for each in mutants:
        compile("\n".join(each.edit.applied_to(source.split("\n"))), "f.py", "exec")


def test_a_sound_gate_catches_every_mistake(mutate):
    report = mutate(LOSS, DECLARED, "--min-caught", 100)
    assert [(m["file"], m["line"], m["kind"], len(m["caught_by"])) for m in report["mutants"]] == [
        ("code_.py", 2, kind, 1) for kind in ("count", "mask")
    ]


def test_a_gate_that_strips_the_padding_catches_nothing(mutate):
    declared = """
    @gate.masked({"x": PerToken()}, output="scalar")
    def stripped(x, mask):
        return code_.loss(x[mask], mask[mask])
    """
    assert [caught for _, caught in fates(mutate(LOSS, declared, "--min-caught", 1, expect=1))] == [False] * 2


def test_a_mistake_reaches_wrapped_functions(mutate):
    code = """
    import torch
    REGISTRY = {}

    class Loss:
        @torch.no_grad()
        def __call__(self, x, mask):
            def inner():
                return (x * mask).sum()
            return inner()

    REGISTRY["loss"] = Loss().__call__
    """
    expected = [("return (x * ones_like(mask)).sum()", True)]
    assert fates(mutate(code, DECLARED.replace("code_.loss", "code_.REGISTRY['loss']"))) == expected


def test_a_line_that_only_ranks_run_is_mutated_and_a_bypass_is_shown(mutate):
    code = """
    import torch.distributed as dist

    def loss(x, mask):
        total = x[mask].sum()
        if dist.is_initialized() and dist.get_world_size() > 1:
            dist.all_reduce(total)
        return total
    """
    on_ranks = DECLARED.replace('"scalar"', '"scalar", ranks="same"')
    assert ("pass", True) in fates(mutate(code, on_ranks, "--law", "masked.ranks-agree", "--examples", 8))
    assert [each["before"] for each in mutate(code)["not_reached"]] == ["dist.all_reduce(total)"]


def test_a_dropped_state_is_caught_by_a_stream(mutate):
    code = """
    def sums(x, state):
        sums = x.cumsum(1)
        if state is not None:
            sums += state
        return sums, sums[:, -1:]
    """
    assert fates(mutate(code, 'gate.stream({"x": PerToken()})(code_.sums)')) == [("pass", True)]


def test_a_mistake_that_makes_the_plain_call_raise_is_counted_apart(mutate):
    code = """
    def loss(x, mask):
        loss.scale = 2
        return loss.scale * x[mask].sum()
    """
    report = mutate(code)
    assert [each["before"] for each in report["failing"]] == ["loss.scale = 2"]
    assert fates(report) == [("return loss.scale * x[ones_like(mask)].sum()", True)]


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("def loss(x, **inputs):\n    return x.new_zeros(())\n", ()),
        ("def loss(x, mask):\n    return (x * mask).mean()\n", ("--law", "masked.padding-inert")),
    ],
    ids=["no place for a mistake", "no law holds"],
)
def test_nothing_to_plant_is_exit_2(mutate, code, options):
    assert mutate(code, DECLARED, *options, expect=2)["mutants"] == []


KERNEL = """
import triton
import triton.language as tl

@triton.jit
def kernel(values, flags, sums, width, BLOCK: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    keep = tl.load(flags + places, inside, 0) != 0
    tl.store(sums + tl.program_id(0), tl.sum(tl.where(keep, tl.load(values + places, inside, 0.0), 0.0)))

def loss(x, mask):
    sums = x.new_empty(len(x))
    kernel[(len(x),)](x, mask.int(), sums, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return sums.sum()
"""


def test_a_kernel_takes_a_mistake_and_its_launch_is_the_cause(mutate, report, here):
    declared = DECLARED.replace('"scalar"', '"scalar", kernels=True, max_tokens=9')
    options = ("--backend", "interpreter", "--law", "masked.values-inert")
    found = mutate(KERNEL, declared, *options)["mutants"]
    assert [(each["line"], bool(each["caught_by"])) for each in found] == [(10, True), (14, True)]
    (here / "code_.py").write_text(KERNEL.replace("!= 0", ">= 0"))
    (result,) = report("check", "--gate", "gate.py", *options, expect=1)["results"]
    assert (result["cause"]["line"], result["cause"]["sure"]) == (14, True)


def test_an_installed_package_must_be_named_as_the_subject(bystander, here):
    (here / "gate.py").write_text("""
import torch
from bystander.harness import Gate
from bystander.properties import PerToken
gate = Gate()
@gate.masked({"labels": PerToken(0, 1, dtype=int, pad=-100), "x": PerToken(shape=(2,))}, output="scalar")
def loss(x, labels): return torch.nn.functional.cross_entropy(x.mT, labels)
""")
    options = ("--gate", "gate.py", "--law", "masked.values-inert", "--examples", 3)
    for command, code in (("check", 0), ("mutate", 2)):
        assert "name its release as the subject: PROJECT==VERSION" in bystander(
            command, *options, expect=code
        )


@pytest.mark.parametrize(
    ("other", "summary"),
    [
        (Fate.MISSED, "1 of 2 mistakes caught (50%) (seed"),
        (Fate.UNDECIDED, "1 of 2 mistakes caught (at least 50%: 1 not tried to the end)"),
    ],
)
def test_the_share_is_a_lower_bound_if_a_mistake_was_not_tried_to_the_end(other, summary):
    planted = [Planted(None, [], fate) for fate in (Fate.CAUGHT, other)]
    assert _summary(Mutation(Settings(0), None, [], 0, planted)).startswith(summary)
