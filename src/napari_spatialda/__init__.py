"""Classify spatial cell maps across place-types, and describe their immune topology.

Each name is imported on first use, so importing this package loads neither torch nor Qt.
"""

import importlib
from typing import TYPE_CHECKING, Any

from napari_spatialda._utils.errors import (
    CorruptFileError,
    InputError,
    MissingDependencyError,
    OutOfMemoryError,
    StaleSnapshotError,
    WriteError,
)

if TYPE_CHECKING:
    from napari_spatialda import tl
    from napari_spatialda.api.cohorts import from_anndata, from_frame, read_project
    from napari_spatialda.api.models import (
        cell_evidence,
        classify,
        compare_features,
        demo,
        explain,
        probability_map,
        train,
    )
    from napari_spatialda.api.neighborhoods import (
        compute_neighborhood_enrichment,
        contrast_enrichment,
        fit_niches,
    )
    from napari_spatialda.api.phenotypes import assign_phenotypes, propose_rules
    from napari_spatialda.api.projects import (
        describe,
        export,
        import_data,
        propose,
        retype,
        set_label,
        set_patient,
        set_role,
    )
    from napari_spatialda.api.regions import (
        clear_history,
        compare_annotation_sets,
        create_consensus_set,
        draw_margin_bands,
        edit_regions,
        list_annotation_sets,
        remove_item,
        rename_item,
        select_annotation_set,
        undo_change,
    )
    from napari_spatialda.api.reports import compare, contrast, write_report
    from napari_spatialda.api.risk_groups import compare_risk_groups
    from napari_spatialda.api.tiles import (
        tiles_compare,
        tiles_describe,
        tiles_embed,
        tiles_predict,
        tiles_train,
    )
    from napari_spatialda.api.validation import validate_model
    from napari_spatialda.data.cohort import Cohort
    from napari_spatialda.models.estimator import SpatialDAClassifier
    from napari_spatialda.models.features.transformer import ArrangementFeatures
    from napari_spatialda.models.model import Model
    from napari_spatialda.widgets.launch import view
    from napari_spatialda.workflows.train import train_model

__all__ = [
    "ArrangementFeatures",
    "Cohort",
    "CorruptFileError",
    "InputError",
    "MissingDependencyError",
    "Model",
    "OutOfMemoryError",
    "SpatialDAClassifier",
    "StaleSnapshotError",
    "WriteError",
    "assign_phenotypes",
    "cell_evidence",
    "classify",
    "clear_history",
    "compare",
    "compare_annotation_sets",
    "compare_features",
    "compare_risk_groups",
    "compute_neighborhood_enrichment",
    "contrast",
    "contrast_enrichment",
    "create_consensus_set",
    "demo",
    "describe",
    "draw_margin_bands",
    "edit_regions",
    "explain",
    "export",
    "fit_niches",
    "from_anndata",
    "from_frame",
    "import_data",
    "list_annotation_sets",
    "probability_map",
    "propose",
    "propose_rules",
    "read_project",
    "remove_item",
    "rename_item",
    "retype",
    "select_annotation_set",
    "set_label",
    "set_patient",
    "set_role",
    "tiles_compare",
    "tiles_describe",
    "tiles_embed",
    "tiles_predict",
    "tiles_train",
    "tl",
    "train",
    "train_model",
    "undo_change",
    "validate_model",
    "view",
    "write_report",
]

_NAMES_BY_MODULE = {
    "api.cohorts": "from_anndata from_frame read_project",
    "api.models": "cell_evidence classify compare_features demo explain probability_map train",
    "api.neighborhoods": "compute_neighborhood_enrichment contrast_enrichment fit_niches",
    "api.phenotypes": "assign_phenotypes propose_rules",
    "api.projects": "describe export import_data propose retype set_label set_patient set_role",
    "api.regions": "clear_history compare_annotation_sets create_consensus_set "
    "draw_margin_bands edit_regions list_annotation_sets remove_item rename_item "
    "select_annotation_set undo_change",
    "api.reports": "write_report compare contrast",
    "api.risk_groups": "compare_risk_groups",
    "api.tiles": "tiles_compare tiles_describe tiles_embed tiles_predict tiles_train",
    "api.validation": "validate_model",
    "data.cohort": "Cohort",
    "models.estimator": "SpatialDAClassifier",
    "models.features.transformer": "ArrangementFeatures",
    "models.model": "Model",
    "widgets.launch": "view",
    "workflows.train": "train_model",
}


def __getattr__(name: str) -> Any:
    if name == "tl":
        return importlib.import_module(f"{__name__}.tl")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module 'napari_spatialda' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
