"""Detection of one image that was entered under two patients, which would leak across folds."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.models.region_summary import RegionSummary, iterate_cells

_POSITION_TOLERANCE_UM = 0.1


def find_duplicate_patients(regions: Sequence[RegionSummary]) -> dict[str, str]:
    """Return, for each patient with a copy of an earlier patient's region, that earlier patient.

    A copy has the same types at the same positions, up to a translation and the order of rows.
    """

    def get_key(region: RegionSummary) -> tuple[tuple[str, int], ...]:
        return tuple(sorted(region.type_counts.items()))

    # Only regions whose type counts also occur in another patient need their cells compared.
    patient_counts = Counter(key for key, _ in {(get_key(item), item.patient) for item in regions})
    candidates = [region for region in regions if patient_counts[get_key(region)] > 1]
    candidates.sort(key=lambda region: region.patient)
    originals: dict[object, list[tuple[str, Floats]]] = defaultdict(list)
    duplicates: dict[str, str] = {}
    for region, cells in zip(candidates, iterate_cells(candidates), strict=True):
        codes = cells.encode_types(sorted(region.type_counts))
        xy = cells.xy - cells.xy.min(axis=0)
        earlier_regions = originals[get_key(region), hash(codes.tobytes())]
        for patient, other_xy in earlier_regions:
            if patient != region.patient and np.abs(xy - other_xy).max() < _POSITION_TOLERANCE_UM:
                duplicates.setdefault(region.patient, patient)
                break
        else:
            earlier_regions.append((region.patient, xy))
    return duplicates
