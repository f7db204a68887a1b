"""Simulated cell tables whose cells keep their distance, as those of one image do."""

import numpy as np
import pandas as pd


def make_tissue(seed, side=200):
    """Return ``x``, ``y`` and ``cell_type`` of cells at least 6 µm apart, within ``side`` µm."""
    rng = np.random.default_rng(seed)
    cells = np.empty((0, 2))
    for position in rng.uniform(0, side, (side**2 // 100, 2)).round(2):
        if (np.hypot(*(cells - position).T) >= 6).all():
            cells = np.vstack([cells, position])
    types = rng.choice(["Tumor", "CD8 T", "B"], len(cells))
    return pd.DataFrame({"x": cells[:, 0], "y": cells[:, 1], "cell_type": types})
