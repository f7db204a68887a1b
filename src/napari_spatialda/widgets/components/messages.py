"""Adaptation of messages to the window, where a setting is a control and not a flag."""

import re

from napari_spatialda.settings import ImportSettings
from napari_spatialda.widgets.components.forms import NAME_SEPARATOR

_LABELS_BY_SETTING = {
    name: str(field.title).removesuffix(" (µm)")
    for name, field in ImportSettings.model_fields.items()
} | {
    "label_column": "Outcome with classes",
    "cell_type_map": "Type names",
    "outcome": "Outcome",
    "samples": "Clinical table…",
    "where": "Only where",
    "versus": "against",
    "label_groups": "Outcome with classes",
    "roles": "Roles table…",
    "slide_of": "Slide…",
}


def replace_flags_with_labels(message: str) -> str:
    """Return ``message`` with each ``--flag`` that has a control replaced by that label."""

    def replace_flag(match: re.Match[str]) -> str:
        label = _LABELS_BY_SETTING.get(match[1].replace("-", "_"))
        return f"“{label}”" if label else match[0]

    # A repeated flag is one control, whose text joins the values.
    message = message.replace('" --sample-column "', NAME_SEPARATOR)
    return re.sub(r"(?<=[ (])--([a-z-]+)", replace_flag, message)
