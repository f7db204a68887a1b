"""Results in the files of napari's own writers, which drop the features of shapes and of an SVG.

A plugin's writer cannot rank before them. So while a project is open, their commands are wrapped,
and every layer other than ``regions`` and ``cells`` still reaches the original unchanged.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.sax.saxutils import escape

import pandas as pd
from npe2 import PluginManager

from napari_spatialda._utils.atomic import write_text
from napari_spatialda.viewer.cells_layer import SampleAttributes
from napari_spatialda.viewer.regions_layer import RegionAttributes, write_region_vertices

_CIRCLE_PATTERN = re.compile(r"(<circle\b[^>]*?)\s*/>")
_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f]")

_open_block_count = 0
_original_writers: dict[str, Callable[..., Any]] = {}


@contextlib.contextmanager
def wrap_napari_writers() -> Iterator[None]:
    """Wrap the writers until the last of the blocks that are open at once ends."""
    global _open_block_count
    manager = PluginManager.instance()
    _open_block_count += 1
    for command, wrapper in _WRAPPERS.items():
        # A command is unknown if its plugin is disabled or not installed.
        with contextlib.suppress(KeyError):
            if command not in _original_writers:
                _original_writers[command] = original = manager.commands.get(command)
                _replace_command(command, functools.partial(wrapper, original))
    try:
        yield
    finally:
        _open_block_count -= 1
        while _original_writers and not _open_block_count:
            _replace_command(*_original_writers.popitem())


def _replace_command(command: str, function: Callable[..., Any]) -> None:
    commands = PluginManager.instance().commands
    commands.unregister(command)
    commands.register(command, function)


def _write_shapes(original: Callable[..., Any], path: str, data: Any, attributes: Any) -> Any:
    if isinstance(attributes, RegionAttributes):
        return write_region_vertices(path, data, attributes)
    return original(path, data, attributes)


def _write_svg(original: Callable[..., Any], path: str, layer_data: list[Any]) -> Any:
    """Write the picture, with each cell's columns as the title of its circle."""
    is_svg = Path(path).suffix == ".svg"
    if not (is_svg and any(isinstance(item[1], SampleAttributes) for item in layer_data)):
        return original(path, layer_data)
    titles = _iterate_titles(layer_data)

    def add_title(match: re.Match[str]) -> str:
        title = next(titles, "")
        return f"{match[1]}><title>{title}</title></circle>" if title else match[0]

    with TemporaryDirectory() as directory:
        picture = Path(original(f"{directory}/layers.svg", layer_data)).read_text()
    write_text(Path(path), _CIRCLE_PATTERN.sub(add_title, picture))
    return path


def _iterate_titles(layer_data: list[Any]) -> Iterator[str]:
    """Yield the XML text for each point of ``layer_data``. Only a cell has any."""
    for data, attributes, layer_type in layer_data:
        if isinstance(attributes, SampleAttributes):
            for row in attributes["features"].to_dict("records"):
                lines = (f"{name}: {value}" for name, value in row.items() if not pd.isna(value))
                yield escape(_CONTROL_PATTERN.sub(" ", "\n".join(lines)))
        elif layer_type == "points":
            yield from [""] * len(data)


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "napari.write_shapes": _write_shapes,
    "napari-svg.svg_writer": _write_svg,
}
