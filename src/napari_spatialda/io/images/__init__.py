"""Lazy access to slide images, with their channel names and pixel size."""

from napari_spatialda.io.images.files import SLIDE_SUFFIXES, open_slide, write_slide
from napari_spatialda.io.images.slide import SlideImage, read_pixels

__all__ = ["SLIDE_SUFFIXES", "SlideImage", "open_slide", "read_pixels", "write_slide"]
