"""Aggregators, which pool a bag of tiles into a slide's class logits.

To add one, write a module with a subclass of ``Aggregator``, enter it in ``AGGREGATORS``, and add
its name to the choices of ``TileSettings.aggregator``. The names of a subclass's layers are the
keys of its saved weights.
"""

from collections.abc import Callable

from napari_spatialda.tiles.aggregators.abmil import Abmil
from napari_spatialda.tiles.aggregators.base import Aggregator
from napari_spatialda.tiles.aggregators.clam_sb import ClamSb
from napari_spatialda.tiles.aggregators.transmil import TransMil

# Each constructor takes input_width, hidden_width and class_count.
AGGREGATORS: dict[str, Callable[[int, int, int], Aggregator]] = {
    "abmil": Abmil,
    "clam-sb": ClamSb,
    "transmil": TransMil,
}
