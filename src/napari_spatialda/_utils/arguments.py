"""Normalization of the paths and names that callers pass to public functions."""

import os
from collections.abc import Iterable
from pathlib import Path

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Iterable[PathLike]
type Names = str | Iterable[str]


def to_path(path: PathLike) -> Path:
    """Return ``path`` with a leading ``~`` expanded."""
    # Path.expanduser raises for a file name such as "~draft.csv".
    return Path(os.path.expanduser(path))  # noqa: PTH111


def to_paths(paths: Paths) -> list[Path]:
    """Return one path or several as a list, each with a leading ``~`` expanded."""
    return list(map(to_path, [paths] if isinstance(paths, str | os.PathLike) else paths))


def to_names(names: Names | None) -> list[str]:
    """Return one name or several as a list of distinct plain strings. ``None`` gives no names."""
    if names is None:
        return []
    is_single = isinstance(names, str) or not isinstance(names, Iterable)
    return list(dict.fromkeys(map(str, [names] if is_single else names)))
