"""No fault of a pool hides behind a long history, a shared cache, another output or a refusal."""

import pytest

from bystander.harness.core.reports.findings import finding_lines
from tests.searching import Searcher, statuses

GATE = """\
from hypothesis import strategies as st
from bystander.harness import Gate
import pools
gate = Gate()
options = {"prompt": st.integers(0, 3), "scale": st.sampled_from([1, 2])}
for pool in pools.Base.__subclasses__():
    gate.pool(options, bitwise=pool.bitwise)(pool)
"""
BASE = """\
class Base:
    bitwise = False
    def __init__(self): self.joins = 0
    def join(self, member): self.joins += 1
    def leave(self, member): pass
    def step(self, members): return [self.view(member, len(members)) for member in members]
"""
POOLS = """
import functools
import torch

class Seventeen(Base):
    def view(self, member, company): return member.steps + (self.joins > 16)

class SixtyFive(Base):
    def view(self, member, company): return member.steps + (self.joins > 64)

CACHE = {}
class CacheInAModule(Base):
    def view(self, member, company):
        return CACHE.setdefault(member.options["prompt"], member.options["prompt"] + member.options["scale"])

class CacheInAClass(Base):
    cache = {}
    def view(self, member, company):
        return self.cache.setdefault(member.options["prompt"], member.options["scale"])

product = functools.cache(lambda prompt, scale: prompt * scale)
class SoundCache(Base):
    def view(self, member, company): return product(**member.options)

def through_layers(self, members):
    nn = torch.nn
    if not hasattr(self, "net"):
        self.net = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 64))
    inputs = [torch.arange(64.0).add(each.steps + each.options["prompt"]).sin() for each in members]
    return list(self.net(torch.stack(inputs)).detach())

class Layers(Base):
    step = through_layers

class LayersAsLists(Base):
    def step(self, members): return [view.tolist() for view in through_layers(self, members)]

class OneLogitInNumpy(Base):
    weights = torch.arange(4096.0).sin().view(64, 64).numpy()
    def step(self, members):
        inputs = [torch.arange(64.0).add(each.steps + each.options["prompt"]).cos() for each in members]
        return list((torch.stack(inputs).numpy() @ self.weights)[:, 0])

class TenPercentInBfloat16(Base):
    def view(self, member, company):
        return torch.arange(1, 9).bfloat16().sin() * (0.9 if company > 1 else 1)

class LayersBitwise(Base):
    step, bitwise = through_layers, True

class LayersThatLeak(Base):
    def step(self, members):
        return [view * (1 + 0.001 * (len(members) > 1)) for view in through_layers(self, members)]

class TwoOutputs(Base):
    def view(self, member, company):
        return {"debug": company, "token": self.joins > 16, "steps": member.steps}
"""


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pools")
    (folder / "gate.py").write_text(GATE)
    (folder / "pools.py").write_text(BASE + POOLS)
    with Searcher(folder, [folder / "gate.py"]) as search:
        yield search


@pytest.mark.parametrize(
    "pool",
    ["Seventeen", "SixtyFive", "CacheInAModule", "CacheInAClass", "LayersThatLeak", "TenPercentInBfloat16"],
)
def test_a_hidden_fault_is_found_and_fits_a_screen(search, pool):
    (result,) = search(pool, "member-alone", shrink=False, profile="quick")
    assert (result.status, result.unstable) == ("broken", False), result.note
    assert max(map(len, lines := finding_lines(result))) <= 118
    assert len(lines) <= 40


@pytest.mark.parametrize("pool", ["SoundCache", "Layers", "LayersAsLists", "OneLogitInNumpy"])
def test_a_sound_cache_and_rounding_raise_no_alarm(search, pool):
    assert statuses(search(pool, "member-alone", profile="quick")) == ["held"]


def test_bitwise_allows_no_rounding(search):
    assert statuses(search("LayersBitwise", "member-alone", shrink=False)) == ["broken"]


def test_each_output_of_a_view_has_its_own_verdict(search):
    (result,) = search("TwoOutputs", "member-alone", shrink=False)
    assert result.outputs == ["view['debug']", "view['token']"]


@pytest.fixture
def pair(here):
    """Writes the folders `old` and `new`, with one view each."""

    def write(old, new):
        (here / "gate.py").write_text(GATE)
        for name, view in {"old": old, "new": new}.items():
            (here / name).mkdir()
            pool = f"class Pool(Base):\n    def view(self, member, company): return {view}\n"
            (here / name / "pools.py").write_text(BASE + pool)
        return "--gate", "gate.py", "--law", "pool.member-alone", "--profile", "quick"

    return write


def test_a_wrong_debug_field_hides_no_wrong_token(report, pair):
    options = pair("{'debug': company, 'token': 0}", "{'debug': company, 'token': int(company > 2)}")
    (result,) = report("check", "new", "--base", "old", *options, expect=1)["results"]
    assert result["failure"]["output"] == "view['token']"


FOURTH_STEP_RAISES = "[0, 0, 0][member.steps]"


def test_a_pool_that_now_raises_at_every_fourth_step_is_not_fixed(report, pair):
    options = pair("company", FOURTH_STEP_RAISES)
    (result,) = report("control", "--old", "old", "--new", "new", *options, expect=1)["results"]
    assert result["verdict"] == "regressed"


def test_a_correct_pool_may_not_start_to_raise(bystander, pair):
    assert "IndexError" in bystander(
        "check", "new", "--base", "old", *pair("0", FOURTH_STEP_RAISES), expect=1
    )
