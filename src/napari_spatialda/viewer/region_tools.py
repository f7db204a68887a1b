"""The drawing tools of regions, on cell maps and on H&E slides."""

# napari's mode and the tooltip of each tool button.
REGION_TOOLS = {
    "Rectangle": ("add_rectangle", "Drag a rectangle (R)."),
    "Ellipse": ("add_ellipse", "Drag an ellipse (E)."),
    "Polygon": ("add_polygon", "Click each corner, and double-click the last (P)."),
    "Lasso": ("add_polygon_lasso", "Trace an outline (Shift+P)."),
    "Select": ("select", "Click a region to select it, then drag to move or resize it (S)."),
}
