"""The Load tab: the project, cell tables, slides, the clinical table, or an open Points layer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal

from napari_spatialda._utils.errors import InputError, SampleExistsError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.io.cells.parsing import TABLE_SUFFIXES
from napari_spatialda.io.cells.positions import MissingPositionsError
from napari_spatialda.io.cells.samples import OverlaidImagesError
from napari_spatialda.io.images import SLIDE_SUFFIXES
from napari_spatialda.io.masks import MASK_SUFFIXES
from napari_spatialda.io.outlines import OUTLINE_SUFFIXES
from napari_spatialda.project.project import Project
from napari_spatialda.settings import ImportSettings
from napari_spatialda.viewer import calibration, labels_import, points_import
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import (
    ComboBox,
    MessageLabel,
    create_button,
)
from napari_spatialda.widgets.components.dialogs import prompt_for_directory, prompt_for_files
from napari_spatialda.widgets.components.forms import NAME_SEPARATOR, SettingsForm
from napari_spatialda.widgets.components.layout import Section, create_row
from napari_spatialda.widgets.components.messages import replace_flags_with_labels
from napari_spatialda.widgets.components.recent_list import RecentProjectList
from napari_spatialda.widgets.panels.labels_picker import LabelsPicker
from napari_spatialda.widgets.panels.layer_import import LayerImporter
from napari_spatialda.widgets.panels.missing_regions import confirm_missing_regions
from napari_spatialda.widgets.panels.panel import Panel
from napari_spatialda.workflows import display
from napari_spatialda.workflows.demo import demo
from napari_spatialda.workflows.importing.import_data import import_cell_table, import_data
from napari_spatialda.workflows.importing.summary import ImportSummary

_COLUMN_SETTINGS = ("x_column", "y_column", "type_column", "sample_column")
_PLACEMENT_SETTINGS = (
    *("allow_overlay", "swap_xy", "flip_x", "flip_y", "offset_x", "offset_y", "replace"),
    *("annotation_set", "author"),
)


class LoadPanel(Panel):
    clinical_table_chosen = Signal(object)

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.setAcceptDrops(True)
        create_action = self.create_action_button
        self._last_import: Callable[[], None] | None = None
        self.project_summary, self.import_summary = MessageLabel(), MessageLabel()
        self.pixel_size_form = SettingsForm(ImportSettings, ["pixel_size"])
        self.options_form = SettingsForm(
            ImportSettings, _COLUMN_SETTINGS + _PLACEMENT_SETTINGS, is_editable=True
        )
        self.repeat_button = create_action(
            "Import the same files again", self._repeat_import, "With the settings above."
        )
        self.options_section = Section(
            "Columns and placement",
            self.options_form,
            create_action(
                "Types from a second table…", self._prompt_for_types, "Joined on cell id."
            ),
        )
        self.layer_box, self.feature_box = ComboBox(), ComboBox()
        self.layer_box.currentIndexChanged.connect(self._update_feature_choices)
        self.import_layer_button = create_action("Take as a sample", self.import_layer)
        self.labels_picker = LabelsPicker(self.scene)
        self.import_labels_button = create_action(
            "Measure the Labels layer", self.import_labels, "Its cells become a sample."
        )
        self.layer_importer = LayerImporter(
            self, lambda: self.pixel_size_form.get_values() | self.options_form.get_values()
        )
        self.recent_list = RecentProjectList()
        self.recent_list.project_chosen.connect(self._open_recent_project)
        self.lay_out_widgets(
            create_row(
                create_button(
                    "Project folder…",
                    self._prompt_for_project,
                    "Open a project, or start one in a folder.",
                ),
                create_button(
                    "Simulated demo", self._run_demo, "Simulate a cohort in a temporary folder."
                ),
            ),
            self.recent_list,
            self.project_summary,
            self.pixel_size_form,
            create_row(
                create_action(
                    "Cell tables…", self._prompt_for_tables, "Or drop files and folders here."
                ),
                create_action(
                    "Folder…",
                    self._prompt_for_directory,
                    "Every table, slide and outline in it, or a SpatialData or AnnData store.",
                ),
            ),
            create_row(
                create_action("Slide…", self._prompt_for_slide, "The image of the open sample."),
                create_action(
                    "Clinical table…",
                    self._prompt_for_clinical_table,
                    "With sample, patient and label.",
                ),
            ),
            self.options_section,
            self.repeat_button,
            self.job_bar,
            self.import_summary,
            Section(
                "Label masks",
                create_row(
                    create_action(
                        "Masks…", self._prompt_for_masks, "Choose the masks, then their images."
                    ),
                    create_action(
                        "Folder of masks…",
                        self._prompt_for_mask_directory,
                        "Choose the folder of masks, then that of the images.",
                    ),
                ),
                self.labels_picker,
                self.import_labels_button,
            ),
            Section(
                "An open Points layer",
                create_row("Layer", self.layer_box, "Types", self.feature_box),
                self.import_layer_button,
            ),
            Section("An open Shapes or Image layer", self.layer_importer),
        )
        self.job_bar.failed.connect(self._on_job_failed)
        self.result_widgets = [self.import_summary, self.repeat_button]
        for widget in self.result_widgets:
            widget.hide()
        layer_events = self.scene.viewer.layers.events
        layer_events.inserted.connect(self._update_layer_choices)
        layer_events.removed.connect(self._update_layer_choices)

    def find_unmet_prerequisite(self) -> str | None:
        if self.state.project is None:
            return "Choose a project folder: an empty one to start, or one that you saved before."
        return None

    def update_widgets(self) -> None:
        project = self.state.project
        self.project_summary.show_message(_format_project_summary(project) if project else "")
        self._update_layer_choices()
        self.recent_list.update_projects(project.path if project else None)

    def reset_panel(self) -> None:
        super().reset_panel()
        self._last_import = None
        calibration.remove_calibration(self.scene.viewer)

    def import_files(self, paths: Sequence[str | Path], **extra_options: Any) -> None:
        """Import ``paths`` with the forms' settings and ``extra_options`` of ``import_data``."""
        self._last_import = lambda: self.import_files(paths, **extra_options)
        self.import_summary.clear_message()
        options = self.pixel_size_form.get_values() | self.options_form.get_values() | extra_options
        self.job_bar.submit_job(
            import_data(list(paths), into=self.state.require_project().path, **options),
            lambda summary: self._show_import(summary, is_undoable=True),
        )

    def import_clinical_table(self, path: str | Path) -> None:
        """Pass the samples table at ``path`` to the Clinical tab, which imports it."""
        self.clinical_table_chosen.emit(Path(path))

    def import_layer(self) -> None:
        """Import the selected Points layer as a sample."""
        viewer = self.scene.viewer
        if self.layer_box.value not in viewer.layers:
            raise InputError("No layer is selected. Open a Points layer first.")
        self._last_import = self.import_layer
        layer = viewer.layers[self.layer_box.value]
        table = points_import.convert_layer_to_cells(layer, self.feature_box.value)
        pixel_size = self.pixel_size_form.get_values()["pixel_size"]
        if pixel_size is None:
            pixel_size = calibration.get_pixel_size(layer)

        def replace_layer(summary: ImportSummary) -> None:
            layer.visible = False
            if not table.in_um:
                calibration.calibrate_layers(viewer, pixel_size)
            self._show_import(summary)

        steps = import_cell_table(
            table,
            into=self.state.require_project().path,
            origin=layer.name,
            pixel_size=pixel_size,
            replace=self.options_form.get_values()["replace"],
        )
        self.job_bar.submit_job(steps, replace_layer)

    def import_labels(self) -> None:
        """Import the cells of the selected Labels layer as a sample."""
        layer, image_layers = self.labels_picker.get_layers()
        self._last_import = self.import_labels
        pixel_size = self.pixel_size_form.get_values()["pixel_size"]
        pixel_size = pixel_size or calibration.get_pixel_size(layer)

        def show_cells(summary: ImportSummary) -> None:
            layer.visible = False
            if pixel_size and not labels_import.has_length_unit(layer):
                calibration.calibrate_layers(self.scene.viewer, pixel_size)
            self._show_import(summary)

        project_path = self.state.require_project().path
        replace = self.options_form.get_values()["replace"]
        self.job_bar.submit_job(
            labels_import.import_labels_layer(
                layer, image_layers, project_path, pixel_size, replace
            ),
            show_cells,
        )

    def dragEnterEvent(self, event: Any) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: Any) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        event.accept()
        if display.is_project_path(paths[0]):
            self.job_bar.run_action(lambda: self.controller.open_project(paths[0]))
        else:
            self.job_bar.run_action(lambda: self.import_files(paths))

    def _run_demo(self) -> None:
        # A model's path is PROJECT/models/ID.
        self.job_bar.submit_job(
            demo(), lambda training: self.controller.open_project(training.path.parents[1])
        )

    def _repeat_import(self) -> None:
        if self._last_import:
            self._last_import()

    def _show_import(self, summary: ImportSummary, *, is_undoable: bool = False) -> None:
        confirm_missing_regions(self, summary)
        self.import_summary.show_message(replace_flags_with_labels(str(summary)))
        self.repeat_button.setVisible(bool(summary.rows_read))
        sample_name = summary.added[0] if summary.added else ""
        self.controller.reload_project(sample_name, is_undoable=is_undoable)

    def _on_job_failed(self, error: Exception) -> None:
        """Offer to repeat the import, and show the settings that could make it succeed."""
        self.repeat_button.setVisible(self._last_import is not None)
        if isinstance(error, MissingPositionsError | OverlaidImagesError):
            for name in _COLUMN_SETTINGS:
                self.options_form.set_choices(name, ["", *error.columns])
            if isinstance(error, OverlaidImagesError):
                choices = ["", NAME_SEPARATOR.join(error.sample_columns), *error.columns]
                self.options_form.set_choices("sample_column", list(dict.fromkeys(choices)))
            self.options_section.expand(animate=False)
        elif isinstance(error, SampleExistsError):
            self.options_section.expand(animate=False)  # It has "Replace samples".

    def _update_layer_choices(self) -> None:
        layers = points_import.list_importable_layers(self.scene.viewer)
        self.layer_box.set_choices(layer.name for layer in layers)
        self._update_feature_choices()
        self.labels_picker.update_choices()
        self.layer_importer.update_choices()

    def _update_feature_choices(self) -> None:
        layers, name = self.scene.viewer.layers, self.layer_box.value
        features = points_import.list_type_features(layers[name]) if name in layers else []
        self.feature_box.set_choices(features)

    def _open_recent_project(self, path: Path) -> None:
        self.job_bar.status.clear_message()
        self.job_bar.run_action(lambda: self.controller.open_project(path))

    def _prompt_for_project(self) -> None:
        if directory := prompt_for_directory(self, "Project folder"):
            self.job_bar.run_action(lambda: self.controller.open_project(directory, create=True))

    def _prompt_for_tables(self) -> None:
        suffixes = [*TABLE_SUFFIXES, *OUTLINE_SUFFIXES, ".gz", ".zip"]
        if paths := prompt_for_files(self, "Cell tables", suffixes):
            self.import_files(paths)

    def _prompt_for_directory(self) -> None:
        if directory := prompt_for_directory(self, "Folder of exports"):
            self.import_files([directory])

    def _prompt_for_masks(self) -> None:
        if mask_paths := prompt_for_files(self, "Label masks", MASK_SUFFIXES):
            image_paths = prompt_for_files(self, "Their images (cancel for none)", SLIDE_SUFFIXES)
            self.import_files(image_paths, mask=mask_paths)

    def _prompt_for_mask_directory(self) -> None:
        if mask_directory := prompt_for_directory(self, "Folder of label masks"):
            directory = prompt_for_directory(self, "Folder of their images (cancel for none)")
            self.import_files([directory] if directory else [], mask=mask_directory)

    def _prompt_for_types(self) -> None:
        if (cell_paths := prompt_for_files(self, "Cell tables", TABLE_SUFFIXES)) and (
            type_paths := prompt_for_files(self, "Table of types", TABLE_SUFFIXES)
        ):
            self.import_files(cell_paths, types=type_paths[0])

    def _prompt_for_slide(self) -> None:
        if self.state.sample is None:
            raise InputError("No sample is open. Load a sample's cells first, then its slide.")
        if paths := prompt_for_files(self, "Slides", SLIDE_SUFFIXES):
            self.import_files(paths, slide_of=self.state.sample_name if len(paths) == 1 else None)

    def _prompt_for_clinical_table(self) -> None:
        if paths := prompt_for_files(self, "Clinical table", TABLE_SUFFIXES):
            self.import_clinical_table(paths[0])


def _format_project_summary(project: Project) -> str:
    index = project.index
    if not index.samples:
        sentences = [f"A new project in {project.path}."]
        if nested_projects := display.list_nested_projects(project):
            sentences.append(f"Its folders {format_names(nested_projects)} are saved projects.")
        return " ".join([*sentences, "Load cell tables next."])
    patients = set(map(index.get_patient, index.samples))
    labeled_count = len(patients & set(index.labels))
    return (
        f"Project '{project.path.name}': {format_count(len(index.samples), 'sample')} of "
        f"{format_count(len(patients), 'patient')}, {labeled_count:,} with a label."
    )
