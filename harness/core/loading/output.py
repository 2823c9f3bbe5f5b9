"""The file that takes all that a subject's process prints."""

import fcntl
import os
import tempfile

MAX_BYTES = 4 << 20
_END_BYTES = 50_000


class Output:
    """Only its end is of use, since a crash writes its stack there."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by its owner)
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)  # So writers follow the end when it moves.

    @property
    def size_bytes(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def _read(self, start: int) -> bytes:
        return os.pread(self.file.fileno(), MAX_BYTES, max(0, start))

    def since(self, start: int) -> str:
        return self._read(start).decode(errors="replace")

    def end(self) -> str:
        return self.since(self.size_bytes - _END_BYTES)

    def trim(self) -> None:
        if self.size_bytes > MAX_BYTES:
            end = self._read(self.size_bytes - _END_BYTES)
            self.file.truncate(0)
            self.file.write(end[-_END_BYTES:])
