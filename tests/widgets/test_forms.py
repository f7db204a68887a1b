"""Forms built from the settings."""

import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication
from window import NO_MODIFIER, REQUIRES_DISPLAY

from napari_spatialda import InputError
from napari_spatialda.settings import (
    ImportSettings,
    ProposalSettings,
    TopologySettings,
    TrainSettings,
)
from napari_spatialda.widgets.components.forms import SettingsForm

pytestmark = [REQUIRES_DISPLAY, pytest.mark.usefixtures("qapp")]


@pytest.mark.parametrize(
    ("settings_class", "values"),
    [
        (ImportSettings, {"pixel_size": 0.3774, "x_column": "a", "flip_x": True, "offset_y": -2.5}),
        (ProposalSettings, {"layout": "bands", "tumor_above": 0.57, "fewest_cells": 999_999}),
        (TopologySettings, {"margin_width": 4321.5}),
        (TrainSettings, {"encoder": "dgcnn", "seed": 2**31 - 1, "source": "tumor"}),
    ],
)
def test_form_round_trips_values_and_resets_to_defaults(settings_class, values):
    form = SettingsForm(settings_class, is_editable=True)
    defaults = {
        name: "" if field.is_required() else field.default
        for name, field in settings_class.model_fields.items()
    }
    assert form.get_values() == defaults
    form.set_values(values)
    assert form.get_values() == defaults | values
    form.reset_values()
    assert form.get_values() == defaults


def test_set_choices_keeps_value_and_emits_no_signal():
    form, emitted_values = SettingsForm(TrainSettings, ["source"]), []
    form.changed.connect(lambda: emitted_values.append(form.get_values()["source"]))
    form.set_choices("source", ["a", "b"], "b")
    form.set_choices("source", {"All": "", "B": "b"})
    assert (form.get_values(), emitted_values) == ({"source": "b"}, [])
    form.set_values({"source": ""})
    assert (form.inputs["source"].native.currentText(), emitted_values) == ("All", [""])


def test_malformed_number_names_its_setting():
    form = SettingsForm(ImportSettings, ["pixel_size"])
    form.inputs["pixel_size"].native.setText("half")
    with pytest.raises(InputError, match=r"Pixel size .* 'half' is not a number"):
        form.get_values()


def test_mouse_wheel_does_not_change_choice():
    form = SettingsForm(TrainSettings, ["encoder"])
    buttons, phase = Qt.MouseButton.NoButton, Qt.ScrollPhase.NoScrollPhase
    event = QWheelEvent(
        QPointF(), QPointF(), QPoint(), QPoint(0, -120), buttons, NO_MODIFIER, phase, False
    )
    QApplication.sendEvent(form.inputs["encoder"].native, event)
    assert (form.get_values(), event.isAccepted()) == ({"encoder": "arrangements"}, False)
