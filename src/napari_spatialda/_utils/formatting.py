"""Formatting of values in messages."""

from collections.abc import Iterable


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Return the first ``max_count`` of ``names``, quoted and comma-separated."""
    quoted_names = [f"'{name}'" for name in names]
    suffix = f" and {len(quoted_names) - max_count} more" if len(quoted_names) > max_count else ""
    return ", ".join(quoted_names[:max_count]) + suffix if quoted_names else "none"


def format_count(count: int, noun: str) -> str:
    """Return ``count`` with the singular or plural of ``noun``: ``1 cell``, ``1,200 cells``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
