"""The Train tab: a slide classifier from a cohort's features and tables."""

from collections.abc import Sequence
from pathlib import Path

from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.regions import PLACE_TYPES
from napari_spatialda.io.cells.parsing import TABLE_SUFFIXES
from napari_spatialda.settings import TileSettings
from napari_spatialda.tiles.workflows import display
from napari_spatialda.tiles.workflows.train import SlideResult, tiles_train
from napari_spatialda.viewer.tiles_controller import TilesController
from napari_spatialda.widgets.components.controls import ComboBox, MessageLabel
from napari_spatialda.widgets.components.dialogs import prompt_for_directory, prompt_for_files
from napari_spatialda.widgets.components.forms import SettingsForm
from napari_spatialda.widgets.components.jobs import JobBar
from napari_spatialda.widgets.components.layout import Section, create_row, stack_widgets
from napari_spatialda.widgets.tiles.tab import TAB_MARGINS, TilesTab


class TrainTab(TilesTab):
    def __init__(self, controller: TilesController, job_bar: JobBar) -> None:
        super().__init__(controller, job_bar)
        self.table_paths: list[Path] = []
        self.tables_label, self.scores_label = MessageLabel(), MessageLabel()
        self.form = SettingsForm(TileSettings, ["label_column", "inside"], is_editable=True)
        self.form.set_choices("inside", ["", *PLACE_TYPES], "")
        self.more_form = SettingsForm(
            TileSettings,
            ["label_groups", "patient_column", "sample_as_patient", "aggregator", "cit", "epochs"],
            is_editable=True,
        )
        self.batch_box = ComboBox(is_editable=True)
        self.batch_box.setToolTip(
            "The column of a technical batch. If empty, likely columns are used."
        )
        layout = stack_widgets(
            self,
            self.create_action_button(
                "Samples tables…", self._prompt_for_tables, "One table, or STAMP's two."
            ),
            self.tables_label,
            self.form,
            Section("More settings", create_row("Batch column", self.batch_box), self.more_form),
            self.create_action_button(
                "Choose features and folder, and train…", self._prompt_for_training
            ),
            self.scores_label,
            margins=TAB_MARGINS,
        )
        layout.addStretch()

    def select_tables(self, table_paths: Sequence[Path]) -> None:
        """Train with the samples tables ``table_paths``, and offer their columns."""
        columns = ["", *display.list_table_columns(table_paths)]
        self.table_paths = list(table_paths)
        self.tables_label.show_message(", ".join(path.name for path in table_paths))
        self.form.set_choices("label_column", columns)
        self.more_form.set_choices("patient_column", columns)
        self.batch_box.set_choices([*columns, "none"])

    def train_model(self, features_directory: Path, output_directory: Path) -> None:
        """Train on ``features_directory``, with the user's cluster roles if they marked any."""
        controller, slide = self.controller, self.controller.slide

        def show_model(result: SlideResult) -> None:
            lines = [
                f"{score.model}: AUC {score.format_interval()}, {score.format_status()}"
                for score in result.scores
            ]
            self.scores_label.show_message("\n".join(["Held out:", *lines, *result.notes]))
            controller.select_model(output_directory)

        steps = tiles_train(
            features_directory,
            samples=self.table_paths,
            out=output_directory,
            clusters=controller.clusters if controller.has_custom_clusters else None,
            pixel_size=slide.region_source.pixel_um if slide else None,
            batch_column=self.batch_box.value.strip() or None,
            **self.form.get_values(),
            **self.more_form.get_values(),
        )
        self.job_bar.submit_job(steps, show_model)

    def _prompt_for_tables(self) -> None:
        if paths := prompt_for_files(self, "Samples tables", TABLE_SUFFIXES):
            self.select_tables(list(map(Path, paths)))

    def _prompt_for_training(self) -> None:
        if not self.table_paths:
            raise InputError("No samples table is selected. Choose one first.")
        if (
            features_directory := prompt_for_directory(self, "The training cohort's features")
        ) and (output_directory := prompt_for_directory(self, "An empty folder for the model")):
            self.train_model(Path(features_directory), Path(output_directory))
