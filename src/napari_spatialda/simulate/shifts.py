"""Simulated FOVs with a controlled domain shift between the source and the target place-type."""

from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.cells import Cells
from napari_spatialda.simulate import tissue

_FOV_SIZE_UM = 240
_SOURCE_TYPE_WEIGHTS = (30, 22, 4, 12, 10, 9, 6, 7)


@dataclass(frozen=True)
class Shift:
    """The distribution of the target place-type. The defaults are those of the source.

    Attributes:
        type_weights: The relative frequency of each of ``tissue.TYPES``.
        spacing_um: The distance between adjacent cells.
        responder_rate: The fraction of patients who are responders.
        cue: The strength of a spurious feature of responders in the source: the fraction of B
            cells in contact with a CD4 T cell.
        cue_in_target: The probability that a target patient has the cue, independent of the label.
        same_patients: Whether the source and the target FOVs come from the same patients.
    """

    type_weights: tuple[float, ...] = _SOURCE_TYPE_WEIGHTS
    spacing_um: float = 10
    responder_rate: float = 0.5
    cue: float = 0
    cue_in_target: float = 0
    same_patients: bool = False


SHIFTS = {
    "none": Shift(),
    "composition": Shift(type_weights=(58, 8, 2, 14, 7, 3, 6, 2)),
    "density": Shift(spacing_um=14),
    "class balance": Shift(responder_rate=0.2),
    "cue absent in target": Shift(cue=0.45),
    "cue random in target": Shift(cue=0.45, cue_in_target=0.5, same_patients=True),
    "cue random, other patients": Shift(cue=0.45, cue_in_target=0.5),
}


@dataclass(frozen=True)
class SimulatedFov:
    name: str
    patient: str
    label: str
    place_type: str
    cells: Cells


def simulate_shift(
    shift: Shift, *, patients: int = 40, fovs: int = 3, signal: float = 0.2, seed: int = 0
) -> list[SimulatedFov]:
    """Return ``fovs`` FOVs for each of ``patients`` patients, in ``source`` and in ``target``.

    ``signal`` is the additional fraction of CD8 T cells in contact with a macrophage in responders,
    in both place-types.
    """
    rng = np.random.default_rng(seed)
    simulated_fovs = []
    for place_type, domain in {"source": Shift(), "target": shift}.items():
        patient_prefix = "P" if shift.same_patients else place_type[0].upper()
        for patient_index in range(patients):
            patient = f"{patient_prefix}{patient_index:03}"
            is_responder = patient_index < domain.responder_rate * patients
            label = tissue.LABELS[is_responder]
            type_weights = np.array(domain.type_weights) * rng.lognormal(
                0, 0.3, len(domain.type_weights)
            )
            contact_fraction = rng.normal(0.15 + (signal if is_responder else 0), 0.05)
            has_cue = is_responder if place_type == "source" else rng.random() < shift.cue_in_target
            cue_fraction = shift.cue if has_cue else 0
            for fov_index in range(fovs):
                cells = _simulate_cells(
                    type_weights, domain.spacing_um, contact_fraction, cue_fraction, rng
                )
                name = f"{patient}-{place_type}-{fov_index}"
                simulated_fovs.append(SimulatedFov(name, patient, label, place_type, cells))
    return simulated_fovs


def _simulate_cells(
    type_weights: Floats,
    median_spacing_um: float,
    contact_fraction: float,
    cue_fraction: float,
    rng: np.random.Generator,
) -> Cells:
    """Return the cells of one FOV."""
    spacing_um = median_spacing_um * rng.lognormal(0, 0.06)
    xy = tissue.sample_lattice_positions(_FOV_SIZE_UM, _FOV_SIZE_UM, spacing_um, rng)
    codes = tissue.sample_types(np.tile(type_weights, (len(xy), 1)), rng)
    tissue.plant_contacts(xy, codes, tissue.B, tissue.CD4, cue_fraction, rng)
    tissue.plant_contacts(xy, codes, tissue.CD8, tissue.MACROPHAGE, contact_fraction, rng)
    return Cells(xy, codes, tissue.TYPES)
