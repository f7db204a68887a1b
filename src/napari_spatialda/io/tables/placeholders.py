"""The texts that stand for a missing value."""

import re

# Excel's errors in the languages that translate them. All others end with "!" or "?".
_ERROR_PATTERN = r"#(n/?a|nv|n/[db]|n\.d\.|saknas!|н/д|[^\W\d][\w/¡¿ ]*[!?]|[¡¿][\w/]+[!?]|#+)"
_PHRASE_PATTERN = (
    r"(not[ _]?(available|applicable|evaluated|reported|assessed|done|known|recorded|specified)"
    r"|unknown|missing|pending|discrepancy|no data)"
)
_PLACEHOLDER_PATTERN = re.compile(
    rf"|{_ERROR_PATTERN}|err:\d+|n/a|n\.a\.?|nan|nat|<na>|null|\\n|\?+|\.+|'?[-–—−]+"
    rf"|\[{_PHRASE_PATTERN}\]",
    re.IGNORECASE,
)
_BARE_PHRASE_PATTERN = re.compile(_PHRASE_PATTERN, re.IGNORECASE)
_MINUS_SIGNS = ("-", "−", "–")


def is_missing_type(text: str) -> bool:
    """Return whether ``text`` names no cell type. ``NA``, ``None`` and ``unknown`` are names."""
    return bool(_PLACEHOLDER_PATTERN.fullmatch(text))


def is_missing_id(text: str) -> bool:
    """Return whether ``text`` identifies no sample or patient. ``NA`` and ``None`` are ids."""
    return is_missing_type(text) or bool(_BARE_PHRASE_PATTERN.fullmatch(text))


def is_missing_value(text: str) -> bool:
    """Return whether ``text`` is no class and no measurement. ``None`` is a class."""
    return is_missing_id(text) or text.casefold() == "na"


def find_missing_values(values: set[str]) -> set[str]:
    """Return the placeholders among the ``values`` of a column. Beside a plus, a minus is none."""
    has_plus = any(value.startswith("+") and not value.strip("+") for value in values)
    return set(filter(is_missing_value, values)) - set(_MINUS_SIGNS if has_plus else ())
