"""Forms that magicgui builds from the settings, so each label, range and default exists once."""

from collections.abc import Mapping, Sequence
from typing import Any

from magicgui import widgets
from pydantic.fields import FieldInfo
from qtpy.QtCore import QLocale, Qt, Signal
from qtpy.QtWidgets import QFormLayout, QSlider, QWidget
from superqt import QLabeledDoubleSlider

from napari_spatialda._utils.errors import InputError
from napari_spatialda.settings import Settings
from napari_spatialda.widgets.components.controls import (
    Choices,
    NavigationFilter,
    configure_combo_box,
    list_choices,
)

NAME_SEPARATOR = " + "
_FRACTION_DECIMALS = 2
_DEFAULT_STEPS: dict[object, int] = {int: 1, float: 5}
_OPTIONS_BY_CONSTRAINT = {"ge": "min", "gt": "min", "le": "max", "multiple_of": "step"}


class SettingsForm(QWidget):
    """An input for each of ``names`` in ``settings_class``, by default for all of its fields.

    A ``str`` field is a combo box that ``set_choices`` fills. With ``is_editable``, the user can
    also type any text into it.
    """

    changed = Signal()

    def __init__(
        self,
        settings_class: type[Settings],
        names: Sequence[str] = (),
        *,
        is_editable: bool = False,
    ) -> None:
        super().__init__()
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self._model_fields = settings_class.model_fields
        self.inputs: dict[str, _Input] = {}
        for name in names or self._model_fields:
            field = self._model_fields[name]
            self.inputs[name] = form_input = _create_input(field, is_editable)
            form_input.native.setToolTip(field.description)
            form_input.changed.connect(self._on_input_changed)
            layout.addRow(field.title, form_input.native)
        self.reset_values()

    def get_values(self) -> dict[str, Any]:
        """Return the value of each setting, or raise ``InputError`` for a malformed number."""
        return {name: form_input.get_value() for name, form_input in self.inputs.items()}

    def set_values(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.inputs[name].set_value(value)

    def set_choices(self, name: str, choices: Choices, value: str | None = None) -> None:
        """Replace the choices of ``name`` without a signal, and select ``value`` if it is one."""
        form_input = self.inputs[name]
        assert isinstance(form_input, _ChoiceInput)
        form_input.set_choices(choices, value)

    def reset_values(self) -> None:
        """Restore each default value, and the choices that the settings declare."""
        for name, form_input in self.inputs.items():
            if isinstance(form_input, _ChoiceInput):
                form_input.set_choices(form_input.declared_choices, "")
            if not (field := self._model_fields[name]).is_required():
                form_input.set_value(field.default)

    def _on_input_changed(self, *_: object) -> None:
        self.changed.emit()


class _Input:
    """A magicgui ``widget``, with its Qt widget ``native`` and its signal ``changed``."""

    def __init__(self, widget: Any) -> None:
        self.widget, self.native, self.changed = widget, widget.native, widget.changed

    def get_value(self) -> Any:
        return self.widget.value

    def set_value(self, value: Any) -> None:
        self.widget.value = value


class _ChoiceInput(_Input):
    def __init__(self, widget: Any, *, is_editable: bool = False) -> None:
        super().__init__(widget)
        self.declared_choices = tuple(widget.choices)
        self._choices = list_choices(self.declared_choices)
        configure_combo_box(self.native, is_editable=is_editable)

    def get_value(self) -> str:
        return self.native.currentText() if self.native.isEditable() else self.widget.value or ""

    def set_value(self, value: str) -> None:
        if self.native.isEditable():
            self.native.setCurrentText(value)
        elif value in self.widget.choices:
            self.widget.value = value

    def set_choices(self, choices: Choices, value: str | None) -> None:
        value, items = self.get_value() if value is None else value, list_choices(choices)
        with self.changed.blocked():
            if items != self._choices:
                # magicgui keeps the position of an existing choice, so all are removed first.
                self.widget.choices = ()
                self.widget.choices = self._choices = items
            self.set_value(value)


class _NameListInput(_ChoiceInput):
    """An editable combo box whose text is names joined by ``NAME_SEPARATOR``."""

    def __init__(self, is_optional: bool) -> None:
        super().__init__(widgets.ComboBox(), is_editable=True)
        self._is_optional = is_optional

    def get_value(self) -> Any:
        names = list(filter(None, map(str.strip, super().get_value().split(NAME_SEPARATOR))))
        return None if self._is_optional and not names else names

    def set_value(self, value: str | Sequence[str] | None) -> None:
        super().set_value(value if isinstance(value, str) else NAME_SEPARATOR.join(value or ()))


class _OptionalNumberInput(_Input):
    """Text that is a number, with a decimal point or comma, or empty for None."""

    def __init__(self, field: FieldInfo) -> None:
        super().__init__(widgets.LineEdit(label=field.title))
        is_count = field.annotation == int | None
        self.native.setPlaceholderText("automatic" if is_count else "from the file or its image")

    def get_value(self) -> float | None:
        text = self.widget.value.strip()
        try:
            return float(text.replace(",", ".")) if text else None
        except ValueError:
            raise InputError(
                f"{self.widget.label}: '{text}' is not a number. Type one, or leave it empty."
            ) from None

    def set_value(self, value: float | None) -> None:
        self.widget.value = "" if value is None else str(value)


class _FractionInput(_Input):
    """A slider from 0 to 1, with an editable label."""

    def __init__(self) -> None:
        slider: Any = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
        self.widget, self.native, self.changed = slider, slider, slider.valueChanged
        slider.setSingleStep(0.05)
        slider.setRange(0, 1)
        slider.setDecimals(_FRACTION_DECIMALS)
        NavigationFilter(slider.findChild(QSlider))

    def get_value(self) -> float:
        return round(self.native.value(), _FRACTION_DECIMALS)

    def set_value(self, value: float) -> None:
        self.native.setValue(value)


def _create_input(field: FieldInfo, is_editable: bool) -> _Input:
    options = _get_range_options(field)
    if field.annotation is str:
        return _ChoiceInput(widgets.ComboBox(), is_editable=is_editable)
    if field.annotation in (list[str], list[str] | None):
        return _NameListInput(is_optional=field.default is None)
    if field.annotation in (float | None, int | None):
        return _OptionalNumberInput(field)
    if field.annotation is float and options == {"min": 0, "max": 1}:
        return _FractionInput()
    if field.annotation in _DEFAULT_STEPS:
        options.setdefault("step", _DEFAULT_STEPS[field.annotation])
    widget = widgets.create_widget(field.default, field.annotation, options=options)
    widget.native.setLocale(QLocale.c())
    return _ChoiceInput(widget) if isinstance(widget, widgets.ComboBox) else _Input(widget)


def _get_range_options(field: FieldInfo) -> dict[str, float]:
    """Return the constraints of ``field`` as options of a magicgui widget."""
    return {
        option: getattr(constraint, name)
        for constraint in field.metadata
        for name, option in _OPTIONS_BY_CONSTRAINT.items()
        if hasattr(constraint, name)
    }
