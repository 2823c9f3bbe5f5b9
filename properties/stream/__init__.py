"""The laws of anything that reads a sequence in chunks and carries a state. Importing `laws` registers them.

A stream is a batch that a script feeds. Its rows, comparing, pictures and shrinking are those of `masked`.
"""

from . import laws

__all__ = ["laws"]
