"""Background computation of the open sample's per-cell results, which layers show as features."""

from collections.abc import Callable
from typing import Any

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Steps
from napari_spatialda.project.model_store import open_model
from napari_spatialda.viewer import points_import
from napari_spatialda.viewer.cell_features import Columns, compute_region_columns
from napari_spatialda.viewer.requests import RequestCounter, Runner
from napari_spatialda.viewer.state import DisplayedSample, ViewerState
from napari_spatialda.workflows.cell_columns import compute_evidence_columns, read_source_columns
from napari_spatialda.workflows.display_descriptors import read_display_descriptors


class ResultLoader:
    """Keeps the results of ``state.sample`` current, and copies them to adopted Points layers.

    ``on_descriptors_replaced`` is called if an edit has made the descriptors stale, or current.
    """

    def __init__(
        self,
        viewer: Any,
        state: ViewerState,
        runner: Runner,
        on_descriptors_replaced: Callable[[], object],
    ) -> None:
        self._on_descriptors_replaced = on_descriptors_replaced
        self._viewer, self._state, self._runner = viewer, state, runner
        self._requests = RequestCounter()

    def invalidate_requests(self) -> None:
        self._requests.invalidate_requests()

    def request_results(self) -> None:
        """Compute the regions and predictions of the cells, then their slower evidence."""
        state, sample, cohort = self._state, self._state.sample, self._state.cohort
        if not (sample and sample.are_descriptors_loaded and cohort):
            return
        if sample.name not in cohort.samples:
            return
        project, model, card = state.require_project(), state.model, state.card
        predictions = None if state.are_outcomes_hidden else state.predictions
        has_adopted_layers = bool(points_import.list_adopted_layers(self._viewer))
        input_rows: Ints | None = None
        descriptors: dict[str, Floats] | None = None
        # An exclusion or a tumor outline is an input of the descriptors.
        fingerprint = cohort.compute_descriptors_fingerprint(sample.name)
        sample.descriptors_fingerprint = sample.descriptors_fingerprint or fingerprint

        def compute_columns() -> Steps[tuple[Columns, Columns]]:
            nonlocal input_rows, descriptors
            region_columns = yield from compute_region_columns(
                cohort, sample.name, sample.cells, predictions
            )
            if has_adopted_layers:
                input_rows = cohort.reader.read_input_rows(sample.name)
            if fingerprint != sample.descriptors_fingerprint:
                descriptors = read_display_descriptors(project, cohort, sample.name)
            elif sample.source_columns is not None:
                return region_columns, sample.source_columns
            return region_columns, read_source_columns(project, cohort, sample.name)

        def compute_evidence() -> Steps[Columns]:
            assert card is not None
            assert predictions is not None
            current_predictions = predictions.select_current(
                cohort, predictions.list_regions(cohort, sample.name)
            )
            cache = sample.evidence_cache_by_model.setdefault(card.id, {})
            return (
                yield from compute_evidence_columns(
                    open_model(project, model), cohort, sample.name, current_predictions, cache
                )
            )

        def store_columns(columns: tuple[Columns, Columns]) -> None:
            (sample.region_columns, sample.source_columns), sample.evidence_columns = columns, {}
            if descriptors is not None:
                sample.descriptors, sample.descriptors_fingerprint = descriptors, fingerprint
                self._on_descriptors_replaced()
            self._publish_results(sample, input_rows)
            if card and "prediction" in sample.region_columns:
                self._requests.submit_request(self._runner, compute_evidence(), store_evidence)

        def store_evidence(columns: Columns) -> None:
            sample.evidence_columns = columns
            self._publish_results(sample, input_rows)

        self._requests.submit_request(self._runner, compute_columns(), store_columns)

    def _publish_results(self, sample: DisplayedSample, input_rows: Ints | None) -> None:
        self._state.results_changed.emit()
        if input_rows is not None:
            for layer in points_import.list_adopted_layers(self._viewer):
                points_import.write_results(layer, sample.cells.xy, input_rows, sample.results)
