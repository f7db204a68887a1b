"""The commands of the window. Each calls workflows, then updates the state and the scene."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

from napari_spatialda._utils.arguments import PathLike
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import PLACE_TYPES
from napari_spatialda.project.index import Index
from napari_spatialda.viewer import recent_projects
from napari_spatialda.viewer.coloring import Coloring, build_sample_coloring
from napari_spatialda.viewer.layer_writers import wrap_napari_writers
from napari_spatialda.viewer.region_edits import RegionEditor
from napari_spatialda.viewer.render_data import CellRenderData
from napari_spatialda.viewer.requests import RequestCounter, Runner, run_synchronously
from napari_spatialda.viewer.results import ResultLoader
from napari_spatialda.viewer.sample import PreparedSample, finish_loading, prepare_sample
from napari_spatialda.viewer.scene import Scene
from napari_spatialda.viewer.state import DisplayedSample, ViewerState
from napari_spatialda.workflows import display, editing
from napari_spatialda.workflows.display_descriptors import Limits, compute_cohort_limits
from napari_spatialda.workflows.evidence import ProbabilityMap


class Controller:
    """Owns the ``state`` and the ``scene`` of one viewer.

    ``read_runner`` runs reads of the project, ``render_runner`` the recoloring of cells, and
    ``result_runner`` the computation of their features.
    """

    def __init__(
        self,
        viewer: Any,
        read_runner: Runner = run_synchronously,
        render_runner: Runner = run_synchronously,
        result_runner: Runner = run_synchronously,
    ) -> None:
        self.state = ViewerState()
        self.scene = Scene(viewer, self.state)
        self._read_runner, self._render_runner = read_runner, render_runner
        self._read_requests, self._render_requests = RequestCounter(), RequestCounter()
        self._sample_requests = RequestCounter()
        self._results = ResultLoader(viewer, self.state, result_runner, self._recolor_descriptor)
        self._on_sample_shown: Callable[[], object] | None = None
        self._project_context = contextlib.ExitStack()
        self._editor_by_sample: dict[str, RegionEditor] = {}
        self._is_cohort_stale = False
        self._cohort_errors: list[Exception] = []
        self._pending_coloring: Callable[[], Coloring] | None = None
        self.scene.regions.changed.connect(self._on_regions_changed)
        self.scene.regions.failed.connect(self.state.failed.emit)

    def open_project(self, path: PathLike, *, create: bool = False) -> None:
        """Replace the open project with that at ``path``, and show the sample last shown."""
        project = display.open_project(path, create=create)
        self.close_project()
        self._project_context.enter_context(wrap_napari_writers())
        self.state.project, self.state.model = project, _get_default_model(project.index)
        recent_project = recent_projects.find_recent_project(project.path)
        self.state.channel_names = recent_project.channel_names
        self.reload_project(recent_project.sample)

    def close_project(self) -> None:
        """Remove the project's layers. ``state.closed`` is emitted if a project was open."""
        self.scene.regions.finish_drawing()
        was_open = self.state.project is not None
        self._read_requests.invalidate_requests()
        self._editor_by_sample = {}
        self._project_context.close()
        self._clear_sample()
        self.state.clear_project()
        self.scene.regions.place_type = PLACE_TYPES[0]
        self.scene.canvas_settings.restore_settings()
        if was_open:
            self.state.closed.emit()

    def reload_project(self, sample_name: str = "", *, is_undoable: bool = False) -> None:
        """Read the project again, and show ``sample_name``, the open sample, or the first.

        With ``is_undoable``, the changes to each sample's regions are one step of its history.
        """
        self.scene.regions.finish_drawing()
        for name, editor in list(self._editor_by_sample.items()):
            try:
                editor.reload_regions(is_undoable=is_undoable)
            except InputError, OSError:
                del self._editor_by_sample[name]  # Reading the cohort reports the error.
        self._is_cohort_stale = True
        self.reload_index()
        samples = self.state.require_project().index.samples
        candidates = (sample_name, self.state.sample_name, *samples)
        self.show_sample(next((name for name in candidates if name in samples), ""))

    def reload_index(self) -> None:
        """Read the index again, after a change that affects neither cells nor regions."""
        display.reload_index(self.state.require_project())
        self._renew_cohort()
        self._read_model_results()  # A change of labels can withdraw the model's scores.
        self.state.notify_changed()

    def reload_names(self) -> None:
        """Read the project again after a rename or a removal, and follow the open sample."""
        state, project = self.state, self.state.require_project()
        old_index, model_id = project.index, project.index.models.get(state.model)
        display.reload_index(project)
        index = project.index
        if not state.model or (model_id and index.models.get(state.model) != model_id):
            names = (name for name, other_id in index.models.items() if other_id == model_id)
            state.model = next(names, _get_default_model(index))
        if self.scene.regions.place_type not in index.place_types:
            self.scene.regions.place_type = index.place_types[0]
        original_names = {new: original for original, new in old_index.channel_names.items()}
        state.channel_names = index.rename_channels(
            [original_names.get(name, name) for name in state.channel_names]
        )
        new_samples = [name for name in index.samples if name not in old_index.samples]
        is_open_sample_gone = state.sample_name not in index.samples
        self.reload_project(new_samples[0] if new_samples and is_open_sample_gone else "")

    def reload_descriptors(self, default_color_by: str) -> None:
        """Read the project again, and color by ``default_color_by`` unless a descriptor is set."""
        self.state.color_by = self.state.color_by or default_color_by
        self.reload_project()

    def show_sample(self, sample_name: str, on_shown: Callable[[], object] | None = None) -> None:
        """Show ``sample_name``, and call ``on_shown`` once it has its regions layer.

        If it cannot be read or drawn, the open sample stays.
        """
        state, project = self.state, self.state.require_project()
        self._on_sample_shown = on_shown

        def on_cohort_read(result: tuple[Cohort, list[Exception]]) -> None:
            state.cohort, self._cohort_errors = result
            self._is_cohort_stale = False
            state.update_captions()
            # A project opens even if the regions of the sample last shown are unreadable.
            is_available = state.sample is not None or sample_name in state.cohort.samples
            fallback_name = next(iter(state.cohort.samples), sample_name)
            self.show_sample(sample_name if is_available else fallback_name, on_shown)

        if self._is_cohort_stale:
            self._submit_read(display.read_display_cohort(project), on_cohort_read)
        elif sample_name:
            steps = prepare_sample(
                project,
                sample_name,
                state.color_by,
                state.hidden_types,
                state.channel_names,
                self._bind_sample_coloring(),
            )
            self._submit_read(steps, self._switch_sample)
        else:
            self.scene.regions.finish_drawing()
            self._read_requests.invalidate_requests()
            self._clear_sample()
            self.select_model(state.model)

    def visit_sample(self, sample_name: str, on_shown: Callable[[], object]) -> None:
        """As ``show_sample``, but call ``on_shown`` at once if ``sample_name`` is already shown."""
        is_shown = self.state.sample_name == sample_name and self.scene.regions.layer is not None
        if is_shown and self._on_sample_shown is None:
            on_shown()
        else:
            self.show_sample(sample_name, on_shown)

    def show_channels(self, channel_names: list[str]) -> None:
        """Show the slide channels ``channel_names``, in this sample and in later ones."""
        self.state.channel_names = channel_names
        self.show_sample(self.state.sample_name)

    def set_rings_used(self, uses_rings: bool) -> None:
        """Set whether cells over a slide are drawn as rings, or as filled points."""
        self.state.uses_rings = uses_rings
        self._request_render()

    def select_model(self, model: str) -> None:
        """Show the stored predictions of ``model``, a name or a path."""
        state = self.state
        if model != state.model:
            state.color_limits.first_limits.clear()  # Another model's evidence has another scale.
        state.model = model
        self._read_model_results()
        state.notify_changed()
        self._results.request_results()

    def set_outcomes_hidden(self, are_hidden: bool) -> None:
        self.state.are_outcomes_hidden = are_hidden
        self.state.notify_changed()
        self._results.request_results()

    def add_place_type(self, name: str) -> None:
        """Add the place-type ``name`` to the project, and use it for the next region."""
        self.scene.regions.place_type = editing.add_place_type(self.state.require_project(), name)
        self.reload_index()

    def set_type_color(self, cell_type: str, hex_color: str) -> None:
        """Store ``hex_color`` for ``cell_type``, and color the cells by type."""
        editing.set_type_color(self.state.require_project(), cell_type, hex_color)
        self.color_cells()

    def color_cells(self, descriptor: str = "") -> None:
        """Color this sample and later ones by ``descriptor``, or by type if it is empty."""
        self.state.color_by = descriptor
        if sample := self.state.sample:
            build_coloring = self._bind_sample_coloring()
            self.apply_coloring(lambda: build_coloring(sample.cells, sample.descriptors))

    def set_color_limits(self, limits: Limits | None) -> None:
        """Give the displayed scale ``limits`` in every sample, or its default limits if None."""
        if (sample := self.state.sample) is None:
            return
        coloring, custom_limits = sample.render_data.coloring, self.state.color_limits.custom_limits
        if limits is None:
            custom_limits.pop(coloring.title, None)
        elif -math.inf < limits[0] < limits[1] < math.inf:
            custom_limits[coloring.title] = limits
        else:
            raise InputError(
                f"The limits {limits[0]:g} to {limits[1]:g} are invalid. Give the lower one first."
            )
        self.apply_coloring(lambda: coloring)

    def apply_coloring(self, build_coloring: Callable[[], Coloring]) -> None:
        """Color the open sample by the result of ``build_coloring``, called in the background."""
        self.scene.overlays.remove_probability_map()
        self._pending_coloring = build_coloring
        self._request_render()

    def hide_types(self, cell_types: frozenset[str]) -> None:
        """Hide the cells of ``cell_types``, and show all others."""
        self.state.hidden_types = cell_types
        self._request_render()

    def show_probability_map(self, probability_map: ProbabilityMap, class_name: str) -> None:
        """Overlay the probability of ``class_name`` on the cells, colored by type."""
        if self.state.sample and not self.state.sample.render_data.coloring.is_by_type:
            self.color_cells()
        self.scene.draw_probability_map(probability_map, class_name)

    def bind_to_sample[Result](
        self, on_result: Callable[[Result], object]
    ) -> Callable[[Result], None]:
        """Return a callback that calls ``on_result`` unless the open sample is replaced first."""
        return self._sample_requests.guard_callback(on_result)

    def disconnect_observers(self) -> None:
        """Disconnect the widgets, so that the viewer holds no reference to them."""
        self.state.disconnect_observers()
        self.scene.regions.selection_changed.disconnect()
        self.scene.regions.edit_started.disconnect()
        self.scene.regions.tool_activated.disconnect()
        self.scene.overlays.changed.disconnect()

    def _read_model_results(self) -> None:
        state = self.state
        state.card = state.predictions = None
        if state.model:
            try:
                state.card, state.predictions = display.read_model_results(
                    state.require_project(), state.model
                )
            except InputError as error:
                state.failed.emit(error)

    def _bind_sample_coloring(self) -> Callable[[Cells, Mapping[str, Floats]], Coloring]:
        """Return a background function that colors by the current ``state.color_by``."""
        state, project = self.state, self.state.require_project()
        color_by, cohort, color_limits = state.color_by, state.cohort, state.color_limits

        def build_coloring(cells: Cells, descriptors: Mapping[str, Floats]) -> Coloring:
            limits = None
            if color_by in descriptors and cohort:
                limits = compute_cohort_limits(project, cohort, color_by)
            coloring = build_sample_coloring(cells, project.index, descriptors, color_by, limits)
            return color_limits.apply_limits(coloring)

        return build_coloring

    def _submit_read[Result](
        self, steps: Steps[Result], on_result: Callable[[Result], object]
    ) -> None:
        self._read_requests.submit_request(self._read_runner, steps, on_result)

    def _request_render(self) -> None:
        """Apply the hidden types and the coloring together, since this supersedes a running one."""
        if (sample := self.state.sample) is None:
            return
        hidden_types, build_coloring = self.state.hidden_types, self._pending_coloring

        def compute_render_data() -> Steps[CellRenderData]:
            yield Progress("Colouring", 0)
            render_data = sample.render_data
            if render_data.hidden_types != hidden_types:
                render_data = render_data.hide_types(hidden_types)
            if build_coloring is None:
                return render_data
            return render_data.apply_coloring(
                self.state.color_limits.apply_limits(build_coloring())
            )

        def store_render_data(render_data: CellRenderData) -> None:
            sample.render_data, self._pending_coloring = render_data, None
            self.state.render_data_changed.emit()

        self._render_requests.submit_request(
            self._render_runner, compute_render_data(), store_render_data
        )

    def _switch_sample(self, prepared: PreparedSample) -> None:
        """Open ``prepared.sample``. If drawing it fails, restore the previous sample and raise."""
        self.scene.regions.finish_drawing()
        sample, previous_sample = prepared.sample, self.state.sample
        previous_editor = self.scene.regions.editor
        if editor := self._editor_by_sample.get(sample.name):
            editor.reload_regions()
        else:
            editor = RegionEditor(self.state.require_project(), sample.name)
            self._editor_by_sample[sample.name] = editor
        try:
            self._set_sample(sample)
            self.scene.draw_sample(editor, prepared.shapes)
        except Exception:
            # The layers may show parts of both samples, so all are rebuilt.
            self._clear_sample()
            if previous_sample and previous_editor:
                self._restore_sample(previous_sample, previous_editor)
            raise
        self._renew_cohort(editor)
        recent_projects.record_project(
            self.state.require_project().path, sample.name, self.state.channel_names
        )
        self.state.sample_changed.emit()
        if previous_sample is None or not _have_same_extent(sample, previous_sample):
            self.scene.reset_view()
        self.scene.update_level_of_detail()
        if sample.render_data.hidden_types != self.state.hidden_types:
            self._request_render()
        self.select_model(self.state.model)
        self._continue_loading(sample, prepared.cohort)

    def _restore_sample(self, sample: DisplayedSample, editor: RegionEditor) -> None:
        """Draw ``sample`` again after a failed switch. If that fails too, no sample is open."""
        try:
            self._set_sample(sample)
            self.scene.draw_sample(editor)
            while self.scene.has_pending_layers:
                self.scene.add_pending_layer()
        except Exception:
            self._clear_sample()
            raise
        finally:
            self.state.sample_changed.emit()
            self.state.notify_changed()

    def _continue_loading(self, sample: DisplayedSample, cohort: Cohort) -> None:
        """Add the pending layers one per request, so that the event loop runs in between."""

        def add_next_layer(descriptors: dict[str, Floats]) -> None:
            was_loaded = sample.are_descriptors_loaded
            sample.descriptors, sample.are_descriptors_loaded = descriptors, True
            self.scene.add_pending_layer()
            if not was_loaded:
                self._results.request_results()
            self._continue_loading(sample, cohort)
            self.state.notify_changed()

        if self._on_sample_shown and self.scene.regions.layer is not None:
            on_shown, self._on_sample_shown = self._on_sample_shown, None
            on_shown()
        if self.scene.has_pending_layers or not sample.are_descriptors_loaded:
            steps = finish_loading(self.state.require_project(), sample, cohort)
            self._submit_read(steps, add_next_layer)
        elif sample.slide.error:
            self.state.failed.emit(sample.slide.error)
        elif self._cohort_errors:
            self.state.failed.emit(self._cohort_errors[0])

    def _set_sample(self, sample: DisplayedSample | None) -> None:
        self.state.sample, self._pending_coloring = sample, None
        self._render_requests.invalidate_requests()
        self._sample_requests.invalidate_requests()
        self._results.invalidate_requests()

    def _clear_sample(self) -> None:
        self._set_sample(None)
        self.scene.remove_layers()
        self.state.update_captions()

    def _renew_cohort(self, editor: RegionEditor | None = None) -> None:
        """Rebuild the snapshot from the index in memory, with the regions of ``editor``."""
        changed_regions = {editor.sample: editor.stored_regions} if editor else {}
        self.state.cohort = display.renew_cohort(
            self.state.require_project(), self.state.cohort, changed_regions
        )

    def _recolor_descriptor(self) -> None:
        if self.state.color_by:
            self.color_cells(self.state.color_by)
        self.state.changed.emit()

    def _on_regions_changed(self) -> None:
        self._renew_cohort(self.scene.regions.editor)
        self.state.notify_changed()
        self._results.request_results()


def _get_default_model(index: Index) -> str:
    """Return the name of the model that classified last, else of the newest, else ""."""
    names = [name for name, model_id in index.models.items() if model_id == index.last_classifier]
    return names[0] if names else next(reversed(index.models), "")


def _have_same_extent(first: DisplayedSample, second: DisplayedSample) -> bool:
    return first.name == second.name and first.render_data.bounds == second.render_data.bounds
