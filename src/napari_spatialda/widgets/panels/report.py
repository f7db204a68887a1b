"""The Report tab: a page about the study, or a sheet about the open sample's patient."""

from pathlib import Path

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices

from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.viewer.controller import Controller
from napari_spatialda.widgets.components.controls import MessageLabel, create_button
from napari_spatialda.widgets.components.dialogs import prompt_for_directory
from napari_spatialda.widgets.panels.panel import Panel


class ReportPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.description = MessageLabel()
        self.study_button = self.create_action_button(
            "Report of the study…", lambda: self._prompt_for_directory(None)
        )
        self.patient_button = self.create_action_button(
            "Sheet of this patient…", lambda: self._prompt_for_directory(self._get_patient())
        )
        self.open_button = create_button("Open in the browser", self._open_page)
        self.open_button.hide()
        self.result_widgets = [self.open_button]
        self.lay_out_widgets(
            self.description, self.study_button, self.patient_button, self.job_bar, self.open_button
        )
        self._page_path = Path()

    def update_widgets(self) -> None:
        text = "One page with the cohort, its types and niches, and the methods."
        if self.state.card:
            text += (
                f" It has the scores and the evidence of the model '{Path(self.state.model).name}'."
            )
        else:
            text += " For scores and evidence too, train a model in Model."
        self.description.show_message(text if self.state.sample else "")

    def write_report(self, directory: str | Path, patient: str | None = None) -> None:
        path, model = self.state.require_project().path, self.state.model or None

        def run_report() -> Steps[Path]:
            yield Progress("Reading the study", 0)
            # matplotlib is slow to load.
            from napari_spatialda.workflows.reporting.report import write_report

            return (yield from write_report(path, out=directory, model=model, patient=patient))

        def show_path(page_path: Path) -> None:
            self._page_path = page_path
            self.job_bar.status.show_message(f"Wrote {page_path}")
            self.open_button.show()

        self.job_bar.submit_job(run_report(), show_path)

    def _get_patient(self) -> str:
        return self.state.require_project().index.get_patient(self.state.sample_name)

    def _prompt_for_directory(self, patient: str | None) -> None:
        if directory := prompt_for_directory(self, "Folder for the report"):
            self.write_report(directory, patient)

    def _open_page(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._page_path.absolute())))
