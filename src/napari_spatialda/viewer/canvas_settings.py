"""Canvas settings that an open project overrides, and restores when it closes."""

from typing import Any


class CanvasSettings:
    def __init__(self, viewer: Any) -> None:
        self._canvas = viewer.canvas
        self.is_scale_bar_pending = False
        self._original_style: tuple[Any, bool] | None = None
        self._original_text: tuple[str, bool, Any] | None = None

    def apply_style(self) -> None:
        """Make the canvas black, which additive channels and white labels need."""
        canvas, scale_bar = self._canvas, self._canvas.overlays.scale_bar
        if self._original_style is None:
            self._original_style = (canvas.background_color_override, scale_bar.visible)
            canvas.background_color_override, self.is_scale_bar_pending = "black", True

    def show_scale_bar(self) -> None:
        """Show the scale bar. Its first frame is slow, so it follows the first one of the cells."""
        self._canvas.overlays.scale_bar.visible, self.is_scale_bar_pending = True, False

    def show_text(self, text: str) -> None:
        """Show ``text`` in the text overlay. An empty ``text`` restores the user's overlay."""
        overlay = self._canvas.overlays.text
        if text:
            current_text = (overlay.text, overlay.visible, overlay.position)
            self._original_text = self._original_text or current_text
            overlay.text, overlay.visible, overlay.position = text, True, "top_left"
        elif self._original_text:
            overlay.text, overlay.visible, overlay.position = self._original_text
            self._original_text = None

    def restore_settings(self) -> None:
        self.show_text("")
        if self._original_style:
            canvas, scale_bar = self._canvas, self._canvas.overlays.scale_bar
            canvas.background_color_override, scale_bar.visible = self._original_style
            self._original_style, self.is_scale_bar_pending = None, False
