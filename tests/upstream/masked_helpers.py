"""For confirming a finding of the masked family directly, without the harness's loader or its layout."""

import ast
import shutil

import pytest
import torch

from bystander.harness.core.sources.releases import fetch_release


def seeds(*values, id, in_ci=False):
    """Ten seeds of one fault. CI runs at most the first, and `make test-findings` the rest."""
    return [
        pytest.param(
            *values, seed, id=f"{id}-{seed}", marks=[] if in_ci and not seed else pytest.mark.findings
        )
        for seed in range(10)
    ]


def fixed_case(report, project, old, new, target, law, seed):
    """The shrunk case, once `control` has found it by search and called the law fixed."""
    releases = ("--old", f"{project}=={old}", "--new", f"{project}=={new}")
    results = report(
        "control", *releases, "--target", target, "--law", f"masked.{law}", "--seed", seed, expect=0
    )
    assert {(each["target"], each["verdict"]) for each in results["results"]} == {(target, "fixed")}
    case = results["results"][0]["old"]["counterexample"]
    assert len(case["lengths"]) <= 2
    assert max(case["lengths"]) <= 3
    return case


def broken_laws(report, release, seed):
    """Each broken law of the whole gate, as "target law", with "(known)" if the gate says so."""
    results = report("check", release, "--seed", seed, expect=1)["results"]
    return {
        f"{each['target']} {each['law'].removeprefix('masked.')}{' (known)' * each['known']}"
        for each in results
        if each["status"] == "broken"
    }


def source_file(project, version, file):
    root = fetch_release(project, version)
    (path,) = [*root.glob(file), *root.glob(f"*.data/purelib/{file}")]
    return path


def edited_copy(release, package, edits, folder):
    """Copies a release's package into the folder. Each edit is a file in the package, old text and new."""
    shutil.copytree(source_file(*release.split("=="), package), folder / package)
    for file, old, new in edits:
        path = folder / package / file
        text = path.read_text("utf-8")
        assert old in text, (file, old)
        path.write_text(text.replace(old, new), "utf-8")
    return folder


def each_of(targets, *laws, prefix=""):
    """Entries of `broken_laws`. `targets` is split at its spaces."""
    return {f"{prefix}{target} {law}" for target in targets.split() for law in laws}


def functions(project, version, file, *names, **namespace):
    """Functions and classes of a release, run from their source with no decorator, annotation or import."""
    tree = ast.parse(source_file(project, version, file).read_text("utf-8"))
    namespace["torch"] = torch
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in names:
            node.decorator_list = []
            exec(f"from __future__ import annotations\n{ast.unparse(node)}", namespace)
    return namespace


def tensors(case, masks, filler=None, per_row=()):
    """The case's inputs under `masks`, one for each row and then those of any idle rows."""
    found = {"mask": torch.tensor(masks)}
    for name in case["rows"][0]:
        under = (filler or case["filler"]).get(name, [0])[0]
        rows = [list(row[name]) for row in case["rows"]] + [[under]] * (len(masks) - len(case["rows"]))
        if name in per_row:
            found[name] = torch.tensor([row[0] for row in rows])
        else:
            lines = zip(rows, masks, strict=True)
            found[name] = torch.tensor([[row.pop(0) if on else under for on in mask] for row, mask in lines])
    return found


def right_padded(case, extra=0):
    width = max(case["lengths"]) + extra
    return [[1] * length + [0] * (width - length) for length in case["lengths"]]
