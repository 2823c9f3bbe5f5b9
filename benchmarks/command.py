"""The command: finds the suites, runs each in a process of its own, and reports."""

import argparse
import ast
import dataclasses
import importlib
import json
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def find_suites() -> dict[str, str]:
    """Each suite's name and summary. Files are parsed, not imported: a suite may need what is absent."""
    suites = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "suite" for node in module.body):
            suites[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return suites


def run_suite(name: str, folder: Path) -> str:
    """Print a suite's table and write its files. Returns "ran", "missed", "skipped" or "failed"."""
    from . import report
    from .frame import Unavailable

    rows, outcome = [], "ran"
    try:
        for row in importlib.import_module(f"{__package__}.{name}").suite():
            print(f"  measured: {row.name}", file=sys.stderr, flush=True)
            rows.append(row)
    except Unavailable as reason:
        print(f"Skipped{' the rest' if rows else ''}: {reason}", flush=True)
        outcome = "skipped"
    except Exception:
        traceback.print_exc()
        outcome = "failed"
    if not rows:
        return outcome
    machine = report.machine()
    print(f"{machine}\n\n{report.table(rows)}\n", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    record = {"machine": machine, "rows": [dataclasses.asdict(row) for row in rows]}
    (folder / f"{name}.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    if report.plot(f"{name}: {machine}", rows, folder / f"{name}.png"):
        print(f"Plot: {folder / name}.png", flush=True)
    return "missed" if outcome != "failed" and any(row.met is False for row in rows) else outcome


def main() -> int:
    suites = find_suites()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Check that our outputs agree with the real peer's, then time both.\n"
        "Exit 0: every target measured is met. 1: one is missed. 2: a suite failed, or none could run.",
        epilog="suites:\n" + "\n".join(f"  {name:22}{summary}" for name, summary in suites.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="a name or its start (default: all)")
    parser.add_argument(
        "--out", type=Path, default=Path("build/benchmarks"), help="folder for plots and JSON"
    )
    arguments = parser.parse_args()
    for prefix in arguments.suites:
        if not any(name.startswith(prefix) for name in suites):
            parser.error(f"no suite starts with {prefix!r}; there are {', '.join(suites)}")

    os.environ["OMP_NUM_THREADS"] = "1"
    outcomes = {}
    for name, summary in suites.items():
        if name.startswith(tuple(arguments.suites or [""])):
            print(f"\n## {name}: {summary}\n", flush=True)
            # Peers patch imports and fill caches, which must not reach the next suite.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                outcomes[name] = pool.submit(run_suite, name, arguments.out).result()
    print("\n" + ", ".join(f"{name}: {outcome}" for name, outcome in outcomes.items()))
    if "failed" in outcomes.values() or set(outcomes.values()) == {"skipped"}:
        return 2
    return int("missed" in outcomes.values())
