"""Documentation of the keywords that are settings, from the one place that declares them."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from napari_spatialda.settings import Settings

_PLACEHOLDER = "{settings}"


def document_settings[Function: Callable[..., Any]](
    settings: type[Settings],
) -> Callable[[Function], Function]:
    """Replace ``{settings}`` in a docstring with the parameters that are fields of ``settings``.

    A parameter that the docstring documents itself is left out.
    """

    def update_docstring(function: Function) -> Function:
        docstring, entries = inspect.getdoc(function) or "", []
        for name in inspect.signature(function).parameters:
            if (field := settings.model_fields.get(name)) and f"\n{name} :" not in docstring:
                description = textwrap.indent(textwrap.fill(field.description or "", 92), "    ")
                entries.append(f"{name} : {_format_type(field.annotation)}\n{description}")
        function.__doc__ = docstring.replace(_PLACEHOLDER, "\n".join(entries))
        return function

    return update_docstring


def _format_type(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return f"{{{', '.join(map(repr, get_args(annotation)))}}}"
    return inspect.formatannotation(annotation)
