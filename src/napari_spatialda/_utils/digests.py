"""Digests of values and files. They are stored in projects, so their inputs must not change."""

import hashlib
import re
import unicodedata
from pathlib import Path

import numpy as np


def compute_digest(*parts: object) -> str:
    """Return a short digest of ``parts``. A NumPy scalar equals its Python value."""
    return _hash_repr(_to_builtin(parts))


def compute_file_key(name: str) -> str:
    """Return a file stem for ``name`` that is valid and distinct on any file system."""
    return f"{_slugify_name(name)}-{compute_digest(name)[:10]}"


def compute_output_key(name: str) -> str:
    """Return ``compute_file_key`` with the letters of every script kept, for a user to read."""
    text = unicodedata.normalize("NFC", name).lower()
    characters = (item if unicodedata.category(item)[0] in "LMN" else " " for item in text)
    slug = "-".join("".join(characters).split())[:40].strip("-") or "x"
    return f"{slug}-{compute_digest(name)[:10]}"


def compute_numpy_file_key(name: str) -> str:
    """Return the stem that format 1 gave to a ``name`` that was passed as ``np.str_``."""
    return f"{_slugify_name(name)}-{_hash_repr((np.str_(name),))[:10]}"


def compute_file_digest(path: Path) -> str:
    """Return a digest of all bytes of ``path``."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def compute_head_digest(path: Path) -> str:
    """Return a digest of the size and first bytes of ``path``, which survives a move."""
    with path.open("rb") as file:
        return compute_digest(path.stat().st_size, hashlib.sha256(file.read(2**16)).hexdigest())


def _slugify_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "x"


def _hash_repr(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _to_builtin(value: object) -> object:
    match value:
        case np.generic():
            return value.item()
        case str():
            return str.__str__(value)
        case list():
            return list(map(_to_builtin, value))
        case tuple():
            return tuple(map(_to_builtin, value))
        case dict():
            return {_to_builtin(key): _to_builtin(element) for key, element in value.items()}
    return value
