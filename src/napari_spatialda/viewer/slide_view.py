"""A slide's channels as Image layers."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from napari.utils.colormaps import ensure_colormap

from napari_spatialda.data.colors import Color
from napari_spatialda.viewer.axes import UNITS, swap_axes
from napari_spatialda.workflows.display import Channel

_DIMMING_FACTOR = 5


def build_image_options(channel: Channel, units: tuple[str, str] = UNITS) -> dict[str, Any]:
    """Return the keyword arguments of the Image layer of ``channel``, other than its data."""
    options = {
        "name": channel.name,
        "scale": (channel.pixel_um * channel.aspect_ratio, channel.pixel_um),
        "translate": tuple(swap_axes(channel.origin_um)),
        "units": units,
        "multiscale": len(channel.levels) > 1,
    }
    if channel.contrast_limits is None:
        return options | {"rgb": True}
    return options | {
        "colormap": channel.color,
        "blending": "additive",
        "opacity": 0.7,
        "contrast_limits": channel.contrast_limits,
    }


def get_channel_color(colormap_name: str) -> Color:
    """Return the brightest color of the napari colormap ``colormap_name``."""
    red, green, blue, _ = (
        round(255 * value) for value in ensure_colormap(colormap_name).colors[-1]
    )
    return red, green, blue


class SlideView:
    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self.layers: list[Any] = []
        self._original_opacities: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._default_colors: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

    def set_dimmed(self, is_dimmed: bool) -> None:
        """Reduce the slide's opacity if ``is_dimmed``, because blending distorts a colormap."""
        for layer in self.layers:
            if is_dimmed and layer not in self._original_opacities:
                self._original_opacities[layer] = layer.opacity
                layer.opacity /= _DIMMING_FACTOR
            elif not is_dimmed and layer in self._original_opacities:
                layer.opacity = self._original_opacities.pop(layer)

    def reuse_layers(
        self, channels: Sequence[Channel], units: tuple[str, str] = UNITS
    ) -> list[Channel]:
        """Show ``channels`` in compatible layers, remove other layers, and return the rest.

        That is faster than adding new layers, and keeps the contrast that the user has set.
        """
        unused_layers = [layer for layer in self.layers if layer in self.viewer.layers]
        self.layers, remaining_channels = [], []
        for channel in channels:
            layer = next((layer for layer in unused_layers if _is_compatible(layer, channel)), None)
            if layer is None:
                remaining_channels.append(channel)
                continue
            unused_layers.remove(layer)
            self.layers.append(layer)
            layer.data, options = channel.levels[0], build_image_options(channel, units)
            for name in ("scale", "translate", "units"):
                setattr(layer, name, options[name])
            if self._default_colors[layer] != channel.color:
                self._default_colors[layer] = layer.colormap = channel.color
        for layer in unused_layers:
            self.viewer.layers.remove(layer)
        return remaining_channels

    def add_channel(self, channel: Channel, units: tuple[str, str] = UNITS) -> None:
        """Add a layer for ``channel`` below all other layers."""
        options = build_image_options(channel, units)
        data = channel.levels if options["multiscale"] else channel.levels[0]
        self.layers.append(self.viewer.add_image(data, **options))
        self._default_colors[self.layers[-1]] = channel.color
        self.viewer.layers.move(len(self.viewer.layers) - 1, 0)

    def remove_layers(self) -> None:
        self.reuse_layers([])


def _is_compatible(layer: Any, channel: Channel) -> bool:
    if layer.multiscale or len(channel.levels) > 1:
        return False
    return layer.name == channel.name and layer.dtype == channel.levels[0].dtype
