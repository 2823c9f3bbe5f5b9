"""Releases, wheels and their cache, against an index on loopback."""

import hashlib
import io
import os
import py_compile
import re
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bystander.harness import CannotRun
from bystander.harness.core.files import cache_folder, sha256_of
from bystander.harness.core.sources.releases import fetch_release
from bystander.harness.core.sources.trees import find_tree

WHEEL = "toy_kit-1.0-py3-none-any.whl"
CODE = b"answer = 42\n"
KEPT = {
    "toy/__init__.py": b"",
    "toy/code.py": CODE,
    "toy/configs/tuned.so.json": b"{}",
    "toy/words.lib": b"data",
    "toy/kernel.cu": b"// source",
}
BINARIES = {
    "toy/_C.abi3.so": b"native",
    "toy/_C.pyd": b"native",
    "toy.libs/libblas.so.3.1": b"native",
    "toy/kernel.cubin": b"gpu",
    "toy/kernel.co": b"\x7fELF gpu",
    "toy/bin/assembler": b"\x7fELF program",
}


def wheel_bytes(filename=WHEEL):
    name, version, tag = filename.removesuffix(".whl").split("-", 2)
    # No Python meets this, so each fetch also shows that pip hides no release that asks for a newer one.
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.99\n"
    about = {
        f"{name}-{version}.dist-info/METADATA": metadata,
        f"{name}-{version}.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in (KEPT | BINARIES | about).items():
            member = zipfile.ZipInfo(path)
            member.external_attr = (0o755 if "/bin/" in path else 0o644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def files_in(root):
    paths = (path for path in root.glob("toy*/**/*") if path.is_file() and "dist-info" not in str(path))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


class Index(ThreadingHTTPServer):
    """`answers` holds, for each path, a body, an HTTP status or a function that gives one of them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.url, self.answers, self.asked = f"http://127.0.0.1:{self.server_port}", {}, []

    def offer(self, *filenames):
        page = ""
        for name in filenames:
            body = self.answers[f"/{name}"] = wheel_bytes(name) if name.endswith(".whl") else b"an sdist"
            link = f"/{name}#sha256={hashlib.sha256(body).hexdigest()}"
            page += f'<a href="{link}" data-requires-python="&gt;=3.99">{name}</a>'
        self.answers["/simple/toy-kit/"] = page.encode()


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        answer = self.server.answers.get(self.path, 404)
        answer = answer() if callable(answer) else answer
        status, body = (answer, b"") if isinstance(answer, int) else (200, answer)
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """The only index that pip knows, with one release. The cache is empty."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Index() as server:
        monkeypatch.setenv("BYSTANDER_CACHE", str(tmp_path / "the cache"))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setenv("PIP_RETRIES", "0")
        server.offer(WHEEL)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def deaf_url():
    """A port that is ours and takes no connection."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}"


@pytest.fixture
def wheel(here):
    (here / WHEEL).write_bytes(wheel_bytes())
    return here / WHEEL


def test_a_release_is_fetched_once_in_parallel_and_then_works_offline(index, cleanup):
    with ThreadPoolExecutor(4) as pool:
        (root,) = set(pool.map(fetch_release, ["toy-kit", "Toy_Kit"] * 2, ["1.0", "1.0", "1.0.0", "1"]))
    assert index.asked.count(f"/{WHEEL}") == 1
    index.asked.clear()
    tree = find_tree("toy-kit==1.0", cleanup, binaries=False)
    assert (tree.root, tree.version, tree.sha256) == (root, "1.0", hashlib.sha256(wheel_bytes()).hexdigest())
    assert index.asked == []
    assert files_in(root) == KEPT
    assert list(cache_folder().rglob("*.whl")) == []


def test_a_run_that_is_killed_while_it_downloads_leaves_nothing_to_the_next(index):
    def kill():
        run.kill()
        run.wait()
        return 503

    index.answers[f"/{WHEEL}"] = kill
    program = f"from {fetch_release.__module__} import fetch_release; fetch_release('toy-kit', '1.0')"
    run = subprocess.Popen([sys.executable, "-P", "-c", program])
    assert run.wait(60) < 0
    (partial,) = cache_folder().rglob("*.partial")
    (left,) = partial.iterdir()
    index.offer(WHEEL)
    assert files_in(fetch_release("toy-kit", "1.0")) == KEPT
    assert not left.exists()


def test_an_entry_with_binaries_serves_a_request_without(index, cleanup):
    tree = find_tree("toy-kit==1.0", cleanup)
    assert files_in(tree.root) == KEPT | BINARIES
    assert os.access(tree.root / "toy/bin/assembler", os.X_OK)
    index.asked.clear()
    assert find_tree("toy-kit==1.0", cleanup, binaries=False) == tree
    assert index.asked == []


def test_an_entry_without_binaries_does_not_serve_a_request_with(wheel, cleanup):
    without = find_tree(str(wheel), cleanup, binaries=False)
    whole = find_tree(str(wheel), cleanup)
    assert (files_in(without.root), files_in(whole.root)) == (KEPT, KEPT | BINARIES)
    assert without.sha256 == whole.sha256 == sha256_of(wheel)


@pytest.mark.parametrize(
    "tags",
    [
        ["cp399-cp399-win_amd64", "cp399-abi3-manylinux_2_28_s390x"],
        ["py3-none-win_ia64"],
    ],
)
def test_a_wheel_for_another_python_or_platform_serves_only_without_binaries(tags, index, cleanup):
    names = [f"toy_kit-1.0-{tag}.whl" for tag in tags]
    index.offer(*names, "toy_kit-2.0-py3-none-any.whl")
    tree = find_tree("toy-kit==1.0", cleanup, binaries=False)
    assert (files_in(tree.root), tree.sha256) == (KEPT, hashlib.sha256(wheel_bytes(names[-1])).hexdigest())
    with pytest.raises(CannotRun, match=f"only for another Python or platform: {tags[-1]}"):
        find_tree("toy-kit==1.0", cleanup)


DAMAGE = {
    "a truncated file": lambda root: (root / "toy/code.py").write_bytes(CODE[:5]),
    "an edit of the same size": lambda root: (root / "toy/code.py").write_bytes(CODE.replace(b"2", b"3")),
    "a deleted file": lambda root: (root / "toy/code.py").unlink(),
    "an added module": lambda root: (root / "toy/extra.py").touch(),
    "no files": shutil.rmtree,
    "no list of contents": lambda root: (root.parent / "contents.json").unlink(),
    "a truncated list of contents": lambda root: (root.parent / "contents.json").write_text('{"wheel'),
    "a file in the entry's place": lambda root: (shutil.rmtree(root.parent), root.parent.touch()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_refilled(damage, wheel, cleanup):
    tree = find_tree(str(wheel), cleanup, binaries=False)
    DAMAGE[damage](tree.root)
    assert find_tree(str(wheel), cleanup, binaries=False) == tree
    assert files_in(tree.root) == KEPT


def test_a_damaged_release_is_named_offline_and_fetched_again_online(index, cleanup):
    code = find_tree("toy-kit==1.0", cleanup).root / "toy/code.py"
    code.write_bytes(CODE[:5])
    index.answers["/simple/toy-kit/"] = 503
    with pytest.raises(CannotRun, match=f"cache is damaged .{re.escape(str(code))} has changed.*HTTP 503"):
        fetch_release("toy-kit", "1.0")
    index.offer(WHEEL)
    find_tree("toy-kit==1.0", cleanup)
    assert code.read_bytes() == CODE


def test_what_a_run_leaves_in_an_entry_is_no_damage_and_broken_bytecode_is_dropped(wheel, cleanup):
    package = find_tree(str(wheel), cleanup).root / "toy"
    whole, broken = (Path(py_compile.compile(package / name)) for name in ("__init__.py", "code.py"))
    broken.write_bytes(broken.read_bytes()[:30])
    (log := package / "run.log").touch()
    find_tree(str(wheel), cleanup)
    assert (whole.exists(), log.exists(), broken.exists()) == (True, True, False)


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [
        ("/simple/toy-kit/", 503, "the index http://.*/simple/toy-kit/ answered HTTP 503"),
        ("/simple/toy-kit/", 401, "answered HTTP 401"),
        ("/simple/toy-kit/", 404, "no index that pip uses has a project named toy-kit"),
        (f"/{WHEEL}", 503, "download was answered with HTTP 503"),
        (f"/{WHEEL}", 404, "download was answered with HTTP 404"),
        (f"/{WHEEL}", b"other bytes", "DO NOT MATCH THE HASHES"),
    ],
)
def test_a_failing_index_is_named(path, answer, cause, index):
    index.answers[path] = answer
    with pytest.raises(CannotRun, match=f"^cannot fetch a wheel of toy-kit==1.0: .*{cause}") as raised:
        fetch_release("toy-kit", "1.0")
    assert "Traceback" not in str(raised.value)


def test_an_unreachable_host_of_the_wheel_is_named(index, deaf_url):
    index.answers["/simple/toy-kit/"] = f'<a href="{deaf_url}/{WHEEL}">{WHEEL}</a>'.encode()
    with pytest.raises(CannotRun, match=r"(?i)connect.*127\.0\.0\.1"):
        fetch_release("toy-kit", "1.0")


def test_an_unreachable_index_is_named_though_another_answers(deaf_url, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", deaf_url.replace("//", "//user:secret@"))
    with pytest.raises(
        CannotRun, match=f"{deaf_url.removeprefix('http://')}/toy-kit/ cannot be reached"
    ) as raised:
        fetch_release("toy-kit", "2.0")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("version", "cause"),
    [("3.0", "no such version. The index has 10.0, 2.0, 1.0$"), ("2.0", "only an sdist")],
)
def test_a_release_with_no_wheel_is_named(version, cause, index):
    index.offer(WHEEL, "toy-kit-2.0.tar.gz", "toy_kit-10.0-py3-none-any.whl", "toy_kit-3.0-py2.7.egg")
    with pytest.raises(CannotRun, match=cause):
        fetch_release("toy-kit", version)


def test_a_pip_that_is_set_to_use_no_index_is_named(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(CannotRun, match="pip is set to use no index"):
        fetch_release("toy-kit", "1.0")


@pytest.mark.parametrize(
    ("name", "cause"), [("toy.==1.0", "not a project name"), ("toy==1.*", "not a release number")]
)
def test_a_malformed_release_is_named(name, cause, cleanup):
    with pytest.raises(CannotRun, match=cause):
        find_tree(name, cleanup)


@pytest.mark.parametrize("binaries", [True, False])
def test_a_wheel_with_damaged_data_is_named(binaries, wheel, cleanup):
    content = bytearray(wheel.read_bytes())
    content[content.index(b"toy/code.py") + len("toy/code.py")] = 0xFF
    wheel.write_bytes(content)
    with pytest.raises(CannotRun, match=f"{WHEEL} is not a readable wheel"):
        find_tree(str(wheel), cleanup, binaries=binaries)


def test_a_cache_that_cannot_be_written_is_named(wheel, cleanup):
    cache_folder().touch()
    with pytest.raises(CannotRun, match="cannot write to the cache"):
        find_tree(str(wheel), cleanup)
