"""SpatialData stores, without the spatialdata package, which requires an older pydantic."""
