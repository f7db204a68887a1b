"""Errors of model training."""

from napari_spatialda._utils.errors import InputError


class InsufficientDataError(InputError):
    """The cohort has too few patients or classes for the requested source, target or folds."""
