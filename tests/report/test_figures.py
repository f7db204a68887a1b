"""Figures and matplotlib's global parameters."""

from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pandas as pd

from napari_spatialda.report import figures

MODEL_NAME = r"$\unknown$ model"
SCORES = pd.DataFrame({"model": [MODEL_NAME], "auc": 0.7, "auc_low": 0.6, "auc_high": 0.8})


def render_svg(_=None):
    return figures.render_figure(figures.plot_auc_intervals(SCORES))


def test_concurrent_figures_are_identical_and_leave_rcparams_unchanged():
    expected_svg = render_svg()
    expected_params = dict(matplotlib.rcParams.copy())
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(render_svg, range(8))) == {expected_svg}
    assert dict(matplotlib.rcParams.copy()) == expected_params
    assert f">{MODEL_NAME}</text>" in expected_svg.decode()


def test_rendering_preserves_a_parameter_set_concurrently_by_the_host(monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "font.size", 20)
    figure, observed_sizes = figures.plot_auc_intervals(SCORES), []

    def set_font_size(_):
        observed_sizes.append(matplotlib.rcParams["font.size"])
        matplotlib.rcParams["font.size"] = 21

    figure.canvas.mpl_connect("draw_event", set_font_size)
    figures.render_figure(figure)
    assert (observed_sizes[0], matplotlib.rcParams["font.size"]) == (20, 21)
