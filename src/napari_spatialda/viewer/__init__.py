"""The state of the window and the napari layers that render it. No Qt and no file I/O."""
