"""Unpacks a wheel, with or without its binaries."""

import re
import stat
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from ..errors import CannotRun

_BINARY_NAME = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib|exe|cubin|fatbin|hsaco|metallib|spv)$", re.IGNORECASE)
# Programs have no suffix, and suffixes such as .a, .o, .co and .lib are also given to data.
_BINARY_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n", b"__CLANG_OFFLOAD_BUNDLE__")


def _is_binary(archive: ZipFile, member: ZipInfo) -> bool:
    if _BINARY_NAME.search(member.filename):
        return True
    with archive.open(member) as file:
        return file.read(max(map(len, _BINARY_STARTS))).startswith(_BINARY_STARTS)


def unpack(wheel: Path, root: Path, *, binaries: bool) -> None:
    """Binaries are native libraries, programs and compiled GPU code. Data files always stay."""
    try:
        with ZipFile(wheel) as archive:
            for member in archive.infolist():
                if binaries or not _is_binary(archive, member):
                    path = Path(archive.extract(member, root))
                    # zipfile drops the mode, which a wheel keeps in the upper half of these attributes.
                    if (member.external_attr >> 16) & stat.S_IXUSR:
                        path.chmod(path.stat().st_mode | 0o111)
    # RuntimeError is what zipfile raises for encryption and for a compression that it lacks.
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CannotRun(f"{wheel.name} is not a readable wheel: {error}") from None
