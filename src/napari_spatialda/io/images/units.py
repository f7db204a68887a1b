"""Conversion of the length units of OME, NGFF and ImageJ to µm."""

import functools
import re

_MICROMETER_NAMES = ("µm", "μm", "um", "micron", "microns", "micrometer")
# OME's line and point, whose symbols pint reads as a link and a pint, and its astronomical unit.
_OME_ALIASES = {"li": "inch / 12", "pt": "inch / 72", "ua": "astronomical_unit"}


@functools.cache
def convert_unit_to_um(unit: str | None) -> float | None:
    """Return the µm in one ``unit``, or ``None`` if it is no length, such as ``pixel``."""
    # ImageJ escapes characters outside ASCII as Java does.
    unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), unit or "").strip()
    if unit.lower() in _MICROMETER_NAMES:
        return 1  # Loading pint's registry takes 0.2 s.
    if not unit.isalpha():  # pint would evaluate an expression.
        return None
    import pint

    try:
        # Symbols are case-sensitive (mm, Mm), and names are not.
        name = _OME_ALIASES.get(unit, unit.lower() if len(unit) > 3 else unit)
        return float(pint.get_application_registry()(f"1 * {name}").m_as("micrometer"))
    except pint.PintError:
        return None
