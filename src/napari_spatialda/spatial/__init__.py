"""Geometry on arrays of positions: neighbours, clusters, sampling and rasters."""
