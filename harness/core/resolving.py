"""Works out which code a subject's name means, and which gates check it."""

import re
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from os.path import expanduser
from pathlib import Path

from .. import table
from .engine.hosts import close_hosts
from .errors import CannotRun
from .files import read_text
from .sources import git
from .sources.environments import environment_for
from .sources.trees import Tree, find_tree, scratch_folder
from .subjects import NO_PACKAGES, Subject, Wanted

_FACTORY = re.compile(r"([A-Za-z_][\w.]*|.+\.py):([A-Za-z_][\w.]*)")


def our_version() -> str | None:
    try:
        return version("bystander")
    except PackageNotFoundError:
        return None


def configured_gates() -> list[str]:
    """`[tool.bystander] gates` in the current folder's `pyproject.toml`."""
    path = Path("pyproject.toml")
    if not path.is_file():
        return []
    try:
        tools = tomllib.loads(read_text(path, "project file")).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise CannotRun(f"{path} is not valid TOML: {error}") from None
    if not isinstance(tools, dict):
        raise CannotRun(f"tool in {path} must be a table, not {tools!r}")
    match section := tools.get("bystander", {}):
        case {"gates": [*gates], **rest} if not rest and all(isinstance(gate, str) for gate in gates):
            return gates
        case {} if not section:
            return []
    raise CannotRun(f'[tool.bystander] in {path} takes only gates = ["FILE", ...], not {section!r}')


def default_subject(gates: Sequence[str]) -> str:
    return "." if gates or configured_gates() else "builtin"


def _gate_files(gates: Sequence[str]) -> tuple[str, ...]:
    for gate in gates:
        if not Path(expanduser(gate)).is_file():
            raise CannotRun(f"there is no gate file {gate!r}, seen from {Path.cwd()}")
    return tuple(dict.fromkeys(str(Path(expanduser(gate)).resolve()) for gate in gates))


def import_roots(folder: Path) -> tuple[str, ...]:
    """A folder such as `lib` that has an `__init__.py` is a package, and no root."""
    inner = [*(folder / name for name in ("src", "lib", "python")), *sorted(folder.glob("*.data/p*lib"))]
    roots = [root for root in inner if root.is_dir() and not (root / "__init__.py").is_file()]
    return tuple(map(str, [folder, *roots]))


def _recognise(subject: Subject, folder: Path) -> Subject:
    gates = table.built_in_gates()
    for gate in gates:
        package = gate.marker.partition("/")[0]
        roots = [*map(Path, subject.roots), folder / gate.name]
        if folder.name == package:
            roots.append(folder.parent)
        for root in roots:
            if (root / gate.marker).is_file():
                location = str(root / package)
                return replace(
                    subject, kind=gate.name, location=location, roots=(str(root),), gates=(str(gate.path),)
                )
    raise CannotRun(
        f"{subject.name} does not hold code that a built-in gate knows. Name your own with --gate. "
        f"It looked for {', '.join(gate.marker for gate in gates)}"
    )


def _from_tree(name: str, tree: Tree, gates: Sequence[str]) -> Subject:
    revision = tree.checkout not in (None, tree.root)
    if tree.checkout and revision:
        git.supply_generated_modules(tree.checkout, tree.root)
        git.link_ignored_data(tree.checkout, tree.root)
    subject = Subject(
        name,
        "gate",
        str(tree.root),
        import_roots(tree.root),
        _gate_files(gates),
        tree.version,
        tree.commit,
        tree.sha256,
        foreign_roots=import_roots(tree.checkout) if tree.checkout and revision else (),
        plain_folder=tree.checkout == tree.root,
    )
    return subject if gates else _recognise(subject, tree.root)


def _from_factory(name: str, module: str, attribute: str, gates: Sequence[str]) -> Subject:
    if gates:
        raise CannotRun(f"{name} is an adapter, which takes no --gate. Declare it in the gate instead")
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise CannotRun(f"there is no adapter file {module!r}")
        module = str(Path(module).resolve())
    return Subject(name, "adapter", f"{module}:{attribute}")


def _find_tree(name: str, gates: Sequence[str], cleanup: ExitStack) -> tuple[Tree, Sequence[str]]:
    """The subject's files, and the gates that apply to it."""
    if name == "builtin":
        return Tree(table.OWN_CODE.parent, our_version(), git.head_of(table.OWN_CODE)), gates
    if name.startswith("fault:"):
        root = table.plant(name.removeprefix("fault:"), table.OWN_CODE, scratch_folder(cleanup)).parent
        return Tree(root, our_version()), gates
    gates = _gate_files(gates or configured_gates())
    return find_tree(name, cleanup, binaries=bool(gates)), gates


def _find(name: str, gates: Sequence[str], wanted: Wanted, cleanup: ExitStack) -> Subject:
    factory = None if name.startswith("fault:") else _FACTORY.fullmatch(name)
    if factory and not Path(name).exists():
        subject, root = _from_factory(name, factory[1], factory[2], gates), None
    else:
        tree, gates = _find_tree(name, gates, cleanup)
        subject, root = _from_tree(name, tree, gates), tree.root
    return replace(subject, environment=environment_for(name, root, subject.gates, wanted, cleanup))


def resolve_all(
    names: Sequence[str], cleanup: ExitStack, gates: Sequence[str] = (), wanted: Wanted = NO_PACKAGES
) -> list[Subject]:
    """No subject may borrow a file from another. Checkouts and processes last as long as `cleanup`."""
    found = [_find(name, gates, wanted, cleanup) for name in names]
    subjects = []
    for subject in found:
        others = (root for other in found for root in other.roots if root not in subject.roots)
        subjects.append(replace(subject, foreign_roots=(*subject.foreign_roots, *others)))
        # The installed code outlasts any run, so its process can serve the next one too.
        is_ours = (subject.name, subject.kind) == ("builtin", "bystander")
        if not is_ours or subjects[-1].foreign_roots or subject.environment:
            cleanup.callback(close_hosts, subjects[-1])
    return subjects


def resolve(
    name: str, cleanup: ExitStack, gates: Sequence[str] = (), wanted: Wanted = NO_PACKAGES
) -> Subject:
    return resolve_all([name], cleanup, gates, wanted)[0]
