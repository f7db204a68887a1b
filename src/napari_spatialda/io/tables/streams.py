"""The bytes and the text of a table file, which may be compressed or a member of a ZIP archive."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa

from napari_spatialda._utils.errors import InputError

# In order of precedence, because almost any UTF-8 is also valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# This covers most of what a spreadsheet can save. Programs that write more write UTF-8.
_HEAD_BYTE_COUNT = 2**25
_LINES_BYTE_COUNT = 2**21
HEAD_LINE_COUNT = 50
_NON_ASCII_BYTES = bytes(range(128, 256))
_COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class TextHead:
    """The ``encoding`` of a text file, and its first ``lines`` with their line endings."""

    encoding: str
    lines: list[str]


def list_members(archive_path: Path) -> list[Path]:
    """Return a path below ``archive_path`` for each visible file in that ZIP archive."""
    with zipfile.ZipFile(archive_path) as archive:
        names = [PurePosixPath(info.filename) for info in archive.infolist() if not info.is_dir()]
    return [
        archive_path / name
        for name in sorted(names)
        if not name.is_absolute()
        and not any(part.startswith((".", "__MACOSX", "~$")) for part in name.parts)
    ]


def find_archive(path: Path) -> Path | None:
    """Return the ZIP archive of which ``path`` is a member, if any."""
    archives = (parent for parent in path.parents if parent.suffix.lower() == ".zip")
    return next(filter(Path.is_file, archives), None)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSION_BY_SUFFIX or find_archive(path) is not None


@contextmanager
def open_bytes(path: Path) -> Iterator[pa.NativeFile]:
    """Yield the decompressed content of ``path``."""
    compression = _COMPRESSION_BY_SUFFIX.get(path.suffix.lower())
    if (archive_path := find_archive(path)) is None:
        with pa.input_stream(path, compression) as stream:
            yield stream
        return
    with (
        zipfile.ZipFile(archive_path) as archive,
        archive.open(path.relative_to(archive_path).as_posix()) as member,
        pa.input_stream(member, compression) as stream,
    ):
        yield stream


def read_head(path: Path, byte_count: int = _HEAD_BYTE_COUNT) -> TextHead:
    """Return the head of ``path``, in the encoding of its first ``byte_count`` bytes."""
    with open_bytes(path) as stream:
        head = stream.read(byte_count)
    if len(head) == byte_count:
        head = head.rstrip(_NON_ASCII_BYTES)  # The last character may be truncated.
    encoding = _detect_encoding(path, head)
    text = io.TextIOWrapper(io.BytesIO(head[:_LINES_BYTE_COUNT]), encoding, "replace", "")
    lines = list(itertools.islice(text, HEAD_LINE_COUNT + 1))
    # Only a further line shows that the one before it is complete.
    is_truncated = len(head) > _LINES_BYTE_COUNT or len(lines) > HEAD_LINE_COUNT
    if is_truncated and len(lines) == 1:
        raise InputError(
            f"{path}: its first line is longer than {_LINES_BYTE_COUNT:,} bytes, so it is not a "
            "table. Save it with one line for each row."
        )
    if lines and lines[0].count("\0") > len(lines[0]) / 3:
        raise InputError(f"{path}: it is not text, or UTF-16 without a BOM. Save it as UTF-8 CSV.")
    return TextHead(encoding, lines[:-1] if is_truncated else lines)


def read_first_lines(path: Path) -> list[str]:
    """Return up to ``HEAD_LINE_COUNT`` complete lines of ``path``, with their line endings."""
    return read_head(path, _LINES_BYTE_COUNT + 8).lines


def decode_text(path: Path, data: bytes) -> str:
    """Return ``data``, the whole content of ``path``, as text without a byte order mark."""
    head = data[:_HEAD_BYTE_COUNT]
    head = head.rstrip(_NON_ASCII_BYTES) if len(head) < len(data) else head
    return data.decode(_detect_encoding(path, head)).removeprefix("\ufeff")


def _detect_encoding(path: Path, head: bytes) -> str:
    from charset_normalizer import from_bytes

    # The library takes a table's digits and punctuation for a sign of a wrong encoding.
    matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    encodings = {name for match in matches for name in match.could_be_from_charset}
    if not encodings:
        raise InputError(f"{path}: it is not text. Save it as UTF-8 CSV, as Parquet or as .xlsx.")
    return min(encodings, key=_ENCODINGS.index)
