"""A subject loads without its dependencies, and no stand-in can decide a verdict."""

import pytest

GATE = """
with stand_ins({named}):
    from project import work

@gate.law("my.law", {{"n": st.integers(0, 3)}})
def my_law(n):
    assert work(n) == n
"""


@pytest.fixture
def run(write, report):
    def run(core, *, expect, named="", init="from .core import work", **others):
        files = {f"project/{name}.py": text for name, text in others.items()}
        write({"project/__init__.py": init, "project/core.py": core, **files}, gate=GATE.format(named=named))
        return report("check", "--gate", "gate.py", expect=expect)

    return run


def test_stand_ins_serve_a_module_as_it_loads_and_are_listed(run):
    core = """
    import absent.inner as inner
    import packaging.version
    from absent import Base, Generic, decorate, is_fast_available

    class Model(Base, Generic[int], option=True):
        field: inner.Type | None = None

    @decorate
    @inner.register("name")
    def work(n):
        return -1 if FAST else n

    FAST = is_fast_available()
    """
    (subject,) = run(core, expect=0)["subjects"]
    assert subject["stand_ins"] == ["absent"]
    assert [name.split()[0] for name in subject["packages"]] == ["packaging"]


@pytest.mark.parametrize(
    "guarded",
    [
        "try:\n    import absent\nexcept ImportError:\n    absent = None",
        "absent = None\nwith __import__('contextlib').suppress(ImportError):\n    import absent",
        "try:\n    from .fast import absent\nexcept ImportError:\n    absent = None",
    ],
)
def test_an_optional_import_still_fails(run, guarded):
    core = f"from absent import other\n{guarded}\ndef work(n): return n if absent is None else -1"
    assert run(core, fast="import absent", expect=0)["results"][0]["status"] == "held"


@pytest.mark.parametrize("call", ["Model.from_number(n)", "Model().convert(n)"])
def test_a_method_that_the_real_base_class_may_have_is_an_error(run, call):
    core = f"""
    from absent import Base

    class Model(Base):
        def convert(self, n): return super().convert(n)

    def work(n): return {call}
    """
    assert run(core, expect=2)["results"][0]["status"] == "error"


def test_only_the_import_that_supplies_a_name_runs(run):
    init = "from .server import start\nfrom .core import work\nraise SystemExit('the whole file ran')"
    found = run("def work(n): return n", init=init, server="1 / 0", expect=0)
    assert [file.rpartition("/")[2] for file in found["subjects"][0]["files"]] == ["__init__.py", "core.py"]


@pytest.mark.parametrize(
    "use",
    [
        "return absent.identity(n)",
        "try: absent.log(n)\n    except BaseException: pass\n    return n",
        "return n + absent.OFFSET",
        "import late; return late.identity(n)",
    ],
)
def test_a_stand_in_that_a_law_uses_is_an_error(run, use):
    (result,) = run(f"import absent\ndef work(n):\n    {use}", expect=2)["results"]
    assert result["status"] == "error"
    assert "was used while a law ran" in result["note"]


def test_the_subjects_own_modules_can_be_replaced_and_given_values(run):
    named = "'project.utils', given={'project.utils.OFFSET': 0, 'absent.identity': abs}"
    core = "from absent import identity\nfrom .utils import OFFSET\ndef work(n): return identity(n) + OFFSET"
    found = run(core, named=named, utils="1 / 0", expect=0)
    assert found["subjects"][0]["stand_ins"] == ["absent", "project.utils"]


def test_the_gates_own_imports_get_no_stand_in(write, bystander):
    write(gate=GATE.format(named=""))
    assert "No module named 'project'" in bystander("check", "--gate", "gate.py", expect=2)


def test_a_stand_in_for_a_constant_is_not_taken_for_unequal(write, check):
    gate = """
    with stand_ins():
        import mine

    @gate.law("padding", {})
    def padding():
        assert mine.count([1, -100]) == 1
    """
    write(gate=gate, mine="from missing import PAD\ndef count(ids): return sum(i != PAD for i in ids)")
    assert "the stand-in for missing.PAD was used" in check(expect=2)[0]["note"]


def test_one_starred_module_may_ask_its_package_for_a_name_of_an_earlier_one(run):
    init = "from .common import *\nfrom .special import *"
    special = "from project.core import work\nLAST = 1"
    core = "from project import ZERO\n\ndef work(n):\n    return n + ZERO"
    run(core, init=init, common="ZERO = 0", special=special, expect=0)


@pytest.mark.parametrize(
    "core",
    [
        "def work(n): return -1 if absent.FLAG else n",
        "def work(n): return n if [n] != absent.PAD_ID else -1",
        "def work(n): return -1 if absent.PAD_ID in {0, 1} else n",
        "def work(n): return -1 if 'a'.startswith(f'{absent.PREFIX}') else n",
        "from absent import *\ndef work(n): return n + OFFSET",
    ],
)
def test_a_stand_in_gives_a_law_no_value(run, core):
    (result,) = run(f"import absent\n{core}", expect=2)["results"]
    assert "was used while a law ran" in result["note"]


@pytest.mark.parametrize(
    "value",
    [
        "frozenset(absent.IDS)",
        "{absent.IDS}",
        "Counter(absent.IDS)",
        "absent.IDS == 1",
    ],
)
@pytest.mark.parametrize("file", ["core", "__init__"])
def test_a_stand_in_gives_a_loading_module_no_value(write, bystander, file, value):
    files = {"project/__init__.py": "from .core import work", "project/core.py": "def work(n): return n"}
    files[f"project/{file}.py"] += f"\nimport absent\nfrom collections import Counter\nVALUE = {value}"
    write(files, gate=GATE.format(named=""))
    output = bystander("check", "--gate", "gate.py", expect=2)
    assert "the stand-in for absent.IDS was asked for its value" in output
    assert f"{file}.py:4" in output


def test_types_may_be_stand_ins_and_what_was_assumed_is_listed(run):
    core = """
    import dataclasses, typing
    import absent

    HANDLERS = {absent.Model: len}

    @dataclasses.dataclass
    class Options:
        kind: typing.Optional[absent.dtype] = absent.float8

    OLD = absent.is_fast_available() or absent.__version__

    def work(n):
        return -1 if type(n) == absent.Model or type(n) in HANDLERS else n
    """
    assumed = run(core, expect=0)["subjects"][0]["assumed"]
    assert assumed == ["absent.__version__ is 0.0.0", "absent.is_fast_available() is false"]


REGISTRY = "CHOSEN = [abs]\ndef work(n): return CHOSEN[-1](n)"


@pytest.mark.parametrize("missing", ["", "import absent\n"])
def test_an_init_that_registers_a_faulty_implementation_runs(run, missing):
    faulty = f"{missing}from .core import CHOSEN\nCHOSEN.append(lambda n: 0)"
    found = run(REGISTRY, init="from .core import work\nfrom . import faulty", faulty=faulty, expect=1)
    assert found["subjects"][0]["skipped_inits"] == []


def test_every_init_that_did_not_run_whole_is_listed(run, bystander):
    init = "from .core import work\nfrom .server import start"
    server = "import absent\nPORTS = list(absent.PORTS)"
    found = run(REGISTRY, init=init, server=server, expect=0)
    assert found["subjects"][0]["skipped_inits"] == ["project (line 2 raised StandInUsed)"]
    run(REGISTRY, named="lazy='project'", init=init, server=server, expect=0)
    assert "skipped __init__.py of: project\n" in bystander("check", "--gate", "gate.py", expect=0)


def test_a_name_whose_last_binding_failed_has_no_value(write, bystander):
    init = "work = abs\nfrom .fast import work"
    write({"project/__init__.py": init, "project/fast.py": "1 / 0"}, gate=GATE.format(named=""))
    assert "ZeroDivisionError" in bystander("check", "--gate", "gate.py", expect=2)


def test_an_optional_package_whose_init_lacks_something_stays_off(run):
    core = "try:\n    import project.fast\n    work = None\nexcept ImportError:\n    work = abs"
    run(core, expect=0, **{"fast/__init__": "import absent"})


@pytest.mark.parametrize("named", ["lazy='project'", "lazy=['project']"])
def test_a_lazy_package_runs_only_what_supplies_a_name(run, named):
    init = "from .common import *\nfrom .special import *\nfrom .core import work\nopen('ran', 'w')"
    core = "from project import ZERO\ndef work(n): return n + ZERO + __import__('os').path.exists('ran')"
    run(core, named=named, init=init, common="ZERO = 0", special="LAST = 1", expect=0)


def test_what_a_loading_module_was_told_by_a_stand_in_is_in_the_report(write, report):
    core = """
    import absent
    FAST, NAMES = bool(absent.has_kernels()), {absent.Mode.TRAIN: "train"}
    class Config(absent.Model): pass
    CONFIG = Config(scale=2)
    @absent.memoize
    def work(n): return n
    """
    gate = """
    with stand_ins():
        import core
    @gate.law("my.law", {})
    def law(): assert core.work(1) == 1
    """
    write(core=core, gate=gate)
    assert report("check", "--gate", "gate.py", expect=0)["subjects"][0]["assumed"] == [
        "@absent.memoize changes nothing",
        "absent.Model ignores its arguments",
        "absent.has_kernels() is false",
    ]
