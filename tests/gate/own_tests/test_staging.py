"""Both sides are staged alike, so that only the change differs."""

import hashlib
import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest

from bystander.harness import CannotRun

OLD = "def double(x):\n    return x + 2\n"
NEW = "def double(x):\n    return x * 2\n"
TESTS = """
import calc
def test_two(): assert calc.double(2) == 4
def test_three(): assert calc.double(3) == 6
"""


FIXED = {"test_two": "held", "test_three": "fixed"}


def test_both_sides_get_the_ignored_files(verdicts, repository, here):
    tests = """
import calc, pathlib, local_settings
def test_file(): assert pathlib.Path("secret.env").exists()
def test_folder(): assert pathlib.Path("data/a/b.txt").exists()
def test_large(): assert pathlib.Path("weights/large.bin").stat().st_size
def test_outside(): assert pathlib.Path("link").exists()
def test_no_repository(): assert pathlib.Path(".git").exists()
def test_writes():
    assert pathlib.Path("data/a/b.txt").read_text() == ""
    pathlib.Path("data/a/b.txt").write_text("changed")
"""
    (here / "outside").touch()
    (repository.folder / "link").symlink_to("../outside")
    ignored = ["secret.env", "data", "weights", "local_settings.py"]
    repository.commit({"calc.py": OLD, "tests/test_calc.py": tests, ".gitignore": "\n".join(ignored)})
    repository.write(
        dict.fromkeys(("secret.env", "data/a/b.txt", "weights/large.bin", "local_settings.py"), "")
    )
    with (repository.folder / "weights/large.bin").open("w") as file:
        file.truncate(1 << 30)
    repository.write({"calc.py": OLD + "# a comment"})
    found = verdicts()
    assert found.pop("test_no_repository") == "still broken"
    assert list(found.values()) == ["held"] * 5
    assert (repository.folder / "data/a/b.txt").read_text() == ""
    assert (repository.folder / "weights/large.bin").exists()


def test_a_submodule_is_as_each_side_pins_it(verdicts, repository, here):
    library = type(repository)(here / "library")
    library.commit({"kept.txt": "", "factor.txt": "1"})
    repository.git(
        "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library.folder, "vendor"
    )
    tests = """
import calc, os
def test_kept(): assert os.path.exists("vendor/kept.txt")
def test_factor(): assert open("vendor/factor.txt").read() == "2"
"""
    repository.commit({"calc.py": OLD, "tests/test_calc.py": tests})
    library.folder = repository.folder / "vendor"
    library.commit({"factor.txt": "2"})
    assert verdicts() == {"test_kept": "held", "test_factor": "fixed"}

    repository.git("clone", "--quiet", ".", here / "clone")
    with pytest.raises(CannotRun, match="clone lacks its submodule vendor"):
        verdicts(old="clone")


def test_a_revision_gets_the_content_of_its_lfs_pointers(verdicts, repository):
    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(b'1').hexdigest()}\nsize 1\n"
    )
    test = "import calc\ndef test_data(): assert open('data.bin').read() == '1'"
    repository.commit({"calc.py": OLD, "data.bin": pointer, "tests/test_calc.py": test})
    repository.write({"data.bin": "1"})
    assert verdicts() == {"test_data": "held"}
    repository.write({"data.bin": "2"})
    with pytest.raises(CannotRun, match="only a Git LFS pointer"):
        verdicts()


def test_a_wheel_gets_what_surrounds_the_package(verdicts, repository, here):
    with zipfile.ZipFile(here / "calc-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("calc/__init__.py", OLD)
    tests = TESTS + "def test_data(): assert __import__('os').path.exists('data/a.txt')"
    repository.commit({"src/calc/__init__.py": NEW, "data/a.txt": "", "tests/test_calc.py": tests})
    assert verdicts(old="calc-1-py3-none-any.whl") == FIXED | {"test_data": "held"}


def test_a_helpers_assert_survives_pythonoptimize(verdicts, repository, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    repository.commit({"calc.py": NEW})
    repository.write(
        {
            "calc.py": OLD,
            "tests/helper.py": "def check(a, b): assert a == b",
            "tests/test_calc.py": "import calc, helper\ndef test_three(): helper.check(calc.double(3), 6)",
        }
    )
    assert verdicts() == {"test_three": "regressed"}


def test_ids_are_the_same_on_both_sides(verdicts, repository):
    tests = """
import pytest
@pytest.mark.parametrize("path", [__file__, calc.__file__])
def test_path(path): pass
@pytest.mark.parametrize("thing", [object(), object()], ids=repr)
def test_address(thing): pass
@pytest.mark.parametrize("number", [hash("text")])
def test_hash(number): pass
"""
    repository.commit({"calc.py": OLD})
    repository.write({"calc.py": NEW, "tests/test_calc.py": TESTS + tests})
    found = verdicts()
    assert found.pop("test_three") == "fixed"
    assert list(found.values()) == ["held"] * 6
    assert {"test_path[tests/test_calc.py]", "test_address[<object object>] #2"} < found.keys()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_fix_in_a_compiled_extension(verdicts, repository):
    """The checkout holds a build of the old code, which must not pass for the new."""
    source = """
#include <Python.h>
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "_core"}};
PyMODINIT_FUNC PyInit__core(void) {{
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "FACTOR", {});
    return module;
}}
"""
    include = sysconfig.get_path("include")
    if not Path(include, "Python.h").exists():
        pytest.skip("needs Python's headers")
    build = f"test -e calc/_core.so || cc -shared -fPIC -I'{include}' core.c -o calc/_core.so"
    wrapper = "from ._core import FACTOR\ndef double(x): return x * FACTOR"
    repository.commit({"core.c": source.format(3), "calc/__init__.py": wrapper, ".gitignore": "*.so"})
    subprocess.run(build, shell=True, cwd=repository.folder, check=True)
    repository.write({"core.c": source.format(2), "tests/test_calc.py": TESTS})
    assert verdicts(build=build) == {"test_two": "fixed", "test_three": "fixed"}
    with pytest.raises(
        CannotRun, match=r"core\.c has changed, but both sides loaded the same calc/_core\.so"
    ):
        verdicts()


def test_a_stale_result_that_git_does_not_ignore_is_built_again(verdicts, repository):
    repository.commit({"calc.in": OLD})
    repository.write({"calc.in": NEW, "calc.o": OLD, "tests/test_calc.py": TESTS})
    build = "if [ calc.in -nt calc.o ] || [ ! -e calc.o ]; then cp calc.in calc.o; fi; cp calc.o calc.py"
    assert verdicts(build=build) == FIXED


def test_a_build_that_fails_cannot_run(verdicts, repository):
    repository.commit({"calc.py": OLD, "tests/test_calc.py": TESTS})
    with pytest.raises(CannotRun, match=r"the build failed on a repo@HEAD \(exit code 3\): no compiler"):
        verdicts(build="echo no compiler; exit 3")
