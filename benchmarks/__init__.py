"""Times this project beside its real peers. Run `python -m benchmarks --help` from the repository's root.

A suite is any module in this folder that defines `suite()`, a generator of `Row`s. The first line of its
docstring says what it measures. It checks that the outputs agree before it times them (`require_same`), and
raises `Unavailable` if this machine cannot run it. Each runs in a process of its own, on one CPU thread.
"""
