"""The tabs of the dock for H&E tiles."""
