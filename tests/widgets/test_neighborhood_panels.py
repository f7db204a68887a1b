"""The tabs Niches and Neighbours, with the mouse."""

import numpy as np
from helpers import find_neighbors_brute_force
from qtpy.QtTest import QTest
from window import LEFT_BUTTON, NO_MODIFIER, REQUIRES_DISPLAY

pytestmark = REQUIRES_DISPLAY


def test_niches_color_every_sample_and_a_pair_highlights_its_cells(user, trained_project):
    dock, state = user.dock, user.dock.state
    user.open_project(trained_project)
    panel = user.show_panel(dock.niches)
    panel.form.set_values({"niche_count": 3})
    user.click_button(panel.fit_button)
    assert panel.niche_list.count() == 3
    user.click_button(dock.next_button)
    assert set(state.sample.render_data.coloring.codes) <= {1, 2, 3}
    assert state.sample.render_data.coloring.title == "niche"

    panel = user.show_panel(dock.enrichment)
    user.click_button(panel.contrast_button)
    effects = panel.heat_map.values
    entry = (effects.index.get_loc("CD8 T"), effects.columns.get_loc("Macrophage"))
    assert effects.iat[entry] > 0
    position = panel.heat_map.locate_entry(*entry).center().toPoint()
    QTest.mouseClick(panel.heat_map, LEFT_BUTTON, NO_MODIFIER, position)
    user.wait_until_idle()
    cells = state.sample.cells
    has_macrophage = cells.get_type_mask(["Macrophage"])[find_neighbors_brute_force(cells.xy, 6)]
    expected = cells.get_type_mask(["CD8 T"]) & has_macrophage.any(axis=1)
    assert np.array_equal(state.sample.render_data.coloring.codes == 1, expected)
    assert panel.figure.isVisible()
