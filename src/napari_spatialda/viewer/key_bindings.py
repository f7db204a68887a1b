"""Viewer key bindings that never replace or hide one of the user's."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from napari.utils.key_bindings import coerce_keybinding


@contextlib.contextmanager
def bind_unused_key(viewer: Any, key: str, action: Callable[[], object]) -> Iterator[None]:
    """Bind ``key`` to ``action`` for the duration of the block, unless ``viewer`` binds it."""
    binding = coerce_keybinding(key)

    def handle_key(viewer: Any) -> object:
        # Preferences and Viewer.bind_key write to class keymaps, which this binding would hide.
        for keymap in (getattr(base, "class_keymap", {}) for base in type(viewer).__mro__):
            if binding in keymap:
                return _call_handler(keymap[binding], viewer)
        action()
        return None

    if binding not in viewer.keymap:
        viewer.bind_key(key, handle_key)
    try:
        yield
    finally:
        if viewer.keymap.get(binding) is handle_key:
            viewer.bind_key(key, None)


def _call_handler(handler: Any, viewer: Any) -> object:
    """Run the press step of ``handler``, and return its release callback if it has one."""
    result = handler(viewer) if callable(handler) else None
    if inspect.isgenerator(result):
        next(result, None)
        return lambda: next(result, None)
    return result
