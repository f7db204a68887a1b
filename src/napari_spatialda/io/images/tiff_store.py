"""A zarr store over a TIFF series."""

from typing import Any

from zarr.storage import WrapperStore


class TiffStore(WrapperStore[Any]):
    """Add byte range requests, which zarr 3.5 makes, to tifffile's store of complete chunks."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await self._store.get(key, prototype)
        if chunk is None or byte_range is None:
            return chunk
        return chunk[byte_range.start : byte_range.end]
