"""Registration of commands, with flags made from settings and one-line errors."""

import functools
import inspect
import io
import sys
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer

from napari_spatialda._utils.errors import InputError, format_error
from napari_spatialda.settings import Settings

Command = Callable[..., None]


def register_command(
    app: typer.Typer,
    name: str,
    settings: type[Settings] | None = None,
    excluded: Collection[str] = (),
) -> Callable[[Command], None]:
    """Return a decorator that registers the command ``name`` with ``app``.

    Each field of ``settings`` but ``excluded`` becomes a flag, which is passed on only if given.
    """

    def decorate_command(function: Command) -> None:
        fields = settings.model_fields if settings else {}
        fields = {key: field for key, field in fields.items() if key not in excluded}

        @functools.wraps(function)
        def run_command(**values: Any) -> None:
            _escape_unencodable_output()
            try:
                function(
                    **{
                        key: value
                        for key, value in values.items()
                        if key not in fields or value is not None
                    }
                )
            except (InputError, OSError, MemoryError) as error:
                print(f"Error: {format_error(error)}", file=sys.stderr)
                raise typer.Exit(1) from None

        declared_parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        parameters = declared_parameters + [
            _build_flag(key, field) for key, field in fields.items()
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        app.command(name)(run_command)

    return decorate_command


def _escape_unencodable_output() -> None:
    """Escape characters that stdout cannot encode, as in a legacy code page on Windows."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _build_flag(key: str, field: Any) -> inspect.Parameter:
    """Return the keyword parameter from which typer makes the flag of the setting ``key``."""
    is_required = field.is_required()
    has_default = not (is_required or field.default in (None, "", []) or field.default is False)
    displayed_default = str(field.default) if has_default else False
    option = typer.Option(
        f"--{key.replace('_', '-')}", help=field.description, show_default=displayed_default
    )
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if is_required else None,
        annotation=Annotated[field.annotation if is_required else field.annotation | None, option],
    )
