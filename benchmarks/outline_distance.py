"""Time the signed distance from a million points to a drawn outline, against shapely's."""

import time

import numpy as np
import shapely
from timing import print_table

from napari_spatialda.spatial.outline_distance import compute_signed_distances

POINT_COUNT = 1_000_000


def compute_with_shapely(outline, xy):
    distances = shapely.distance(outline.boundary, shapely.points(xy))
    return np.where(shapely.contains_xy(outline, *xy.T), -distances, distances)


def time_outline(vertex_count):
    xy = np.random.default_rng(0).uniform(-5000, 5000, (POINT_COUNT, 2))
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    radii = 3000 + 600 * np.sin(9 * angles)
    outline = shapely.Polygon(np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None])
    compute_signed_distances(outline, xy[:9])
    row, results = {"vertices": vertex_count}, []
    for name, function in (("ours", compute_signed_distances), ("shapely", compute_with_shapely)):
        start = time.process_time()
        results.append(function(outline, xy))
        row[f"{name}, CPU s"] = time.process_time() - start
    return row | {"largest difference": f"{abs(results[0] - results[1]).max():.0e}"}


if __name__ == "__main__":
    print_table([time_outline(count) for count in (100, 2000)])
