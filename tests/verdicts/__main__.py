"""Checks bystander's verdicts on generated code whose true verdict is known.

    python -m tests.verdicts --functions 1000 --pools 200 --pairs 300
    python -m tests.verdicts --arrangements 200 --arrangement-pairs 60
    python -m tests.verdicts --streams 120 --stream-pairs 24
    python -m tests.verdicts --pools 1 --first 37 --keep /tmp/pool   # one specimen, with its files

It exits with 1 if there is any false alarm, false pass or error.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from pathlib import Path

import torch

from .judging import ERROR, FALSE_ALARM, FALSE_PASS, Mistake
from .running import batches, mistakes
from .specimens import KINDS, Specimen, specimen


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m tests.verdicts", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    flags = [f"--{kind.replace('_', '-')}s" for kind in KINDS]
    for flag in flags:
        parser.add_argument(flag, type=int, default=0, metavar="COUNT")
    parser.add_argument("--first", type=int, default=0, metavar="N", help="the first number of each kind")
    parser.add_argument("-n", type=int, default=min(os.cpu_count(), 16), metavar="WORKERS", dest="workers")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the code and the reports here")
    parser.add_argument("--profile", default="ci", choices=["quick", "ci", "deep"])
    parser.add_argument("--seed", type=int, default=1, help="of bystander's search; specimens have their own")
    parser.add_argument("--batch", type=int, default=12, metavar="COUNT", help="the targets in one gate")
    options = parser.parse_args()
    if not any(getattr(options, f"{kind}s") > 0 for kind in KINDS):
        parser.error(f"give at least one of {', '.join(flags)}")
    return options


def generate(wanted):
    """A specimen that cannot be made is an error, but should not end a long run."""
    kind, number = wanted
    try:
        return specimen(kind, number)
    except RuntimeError as error:
        return Mistake(ERROR, f"{kind}_{number}", f"could not be generated: {error}")


def main():
    options, start = parse_options(), time.monotonic()
    found = []

    def report(new, progress):
        found.extend(new)
        print(*new, f"[{time.monotonic() - start:4.0f} s] {progress}", sep="\n", flush=True)

    counts = {kind: getattr(options, f"{kind}s") for kind in KINDS}
    wanted = [(kind, options.first + index) for kind, count in counts.items() for index in range(count)]
    with ProcessPoolExecutor(options.workers, initializer=torch.set_num_threads, initargs=(1,)) as processes:
        made = list(processes.map(generate, wanted, chunksize=4))
    specimens = [each for each in made if isinstance(each, Specimen)]
    report([each for each in made if isinstance(each, Mistake)], f"{len(specimens)} confirmed in plain Torch")

    place = nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory(prefix="verdicts-")
    with place as root:
        threads, runs, done = ThreadPoolExecutor(options.workers), {}, 0
        for batch in batches(specimens, options.batch):
            folder = Path(root).resolve() / f"from_{batch[0].name}"
            runs[threads.submit(mistakes, batch, folder, profile=options.profile, seed=options.seed)] = batch
        try:
            for run in as_completed(runs):
                batch = runs[run]
                done += len(batch)
                report(run.result(), f"{done} of {len(specimens)} run, last: from_{batch[0].name}")
        finally:
            threads.shutdown(cancel_futures=True)

    print(", ".join(f"{count} {kind}s" for kind, count in counts.items()))
    for kind, title in {FALSE_ALARM: "false alarms", FALSE_PASS: "false passes", ERROR: "errors"}.items():
        names = sorted({mistake.name for mistake in found if mistake.kind == kind})
        print(f"{title}: {len(names)}", *names)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
