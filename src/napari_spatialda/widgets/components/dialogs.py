"""File dialogs. Each opens in the directory of the previous selection."""

from collections.abc import Sequence
from pathlib import Path

from qtpy import compat
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox, QWidget

_start_directory = Path()


def remember_location(path: str | Path) -> None:
    """Open the next dialog in the parent directory of ``path``, unless ``path`` is empty."""
    global _start_directory
    if path:
        _start_directory = Path(path).parent


def prompt_for_files(parent: QWidget, title: str, suffixes: Sequence[str]) -> list[str]:
    """Return the paths of existing files, or an empty list if the dialog is cancelled."""
    filters = f"{title} ({_format_patterns(suffixes)});;All files (*)"
    paths, _ = compat.getopenfilenames(parent, title, str(_start_directory), filters)
    if paths:
        remember_location(paths[0])
    return list(paths)


def prompt_for_directory(parent: QWidget, title: str) -> str:
    """Return the path of an existing directory, or "" if the dialog is cancelled."""
    directory = compat.getexistingdirectory(parent, title, str(_start_directory))
    remember_location(directory)
    return directory


def prompt_for_output_file(
    parent: QWidget, title: str, default_name: str, *other_suffixes: str
) -> str:
    """Return a path, with the suffix of ``default_name`` if it has none, or "" if cancelled."""
    suffix = Path(default_name).suffix
    filters = _format_patterns([suffix, *other_suffixes])
    path, _ = compat.getsavefilename(parent, title, str(_start_directory / default_name), filters)
    remember_location(path)
    return path + suffix if path and not Path(path).suffix else path


def ask_question(parent: QWidget, title: str, question: str) -> bool:
    """Return whether the user answers ``question``, which is plain text, with Yes."""
    yes_button, no_button = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
    box = QMessageBox(QMessageBox.Icon.Question, title, question, yes_button | no_button, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(no_button)
    return bool(box.exec() == yes_button)


def _format_patterns(suffixes: Sequence[str]) -> str:
    return " ".join(f"*{suffix}" for suffix in suffixes)
