"""A damaged file is named or recomputed. It never gives a wrong result or causes further loss."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    add_region,
    export_frame,
    import_frame,
    make_box,
    make_cell_frame,
    make_grid,
    read_file_tree,
)

import napari_spatialda as sda
from napari_spatialda._utils.digests import compute_digest, compute_file_key, compute_numpy_file_key
from napari_spatialda._utils.errors import CorruptFileError
from napari_spatialda.project import cell_store
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import read_cohort

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "format-1"
ESSENTIAL_FILES = [
    "project.json",
    "cells/*",
    "regions/*.geojson",
    "models/*/model.json",
    "models/*/weights.safetensors",
]
DERIVED_FILES = ["project.backup.json", "regions/numbered.txt", "descriptors/*", "predictions/*"]


def write_zeros(path, start=None):
    content = bytearray(path.read_bytes())
    start = len(content) // 2 if start is None else start
    content[start : start + 4096] = bytes(len(content[start : start + 4096]))
    path.write_bytes(content)


CORRUPTIONS = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": write_zeros,
}


def run_pipeline(project):
    sda.describe(project)
    sda.classify(project, model="demo")
    return export_frame(project)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ESSENTIAL_FILES)
def test_corrupt_essential_file_raises_and_deletes_no_files(pattern, corruption, demo_project):
    path = min(demo_project.glob(pattern))
    CORRUPTIONS[corruption](path)
    names = set(read_file_tree(demo_project))
    with pytest.raises(
        sda.InputError, match=path.parent.name if "models" in pattern else path.name
    ):
        run_pipeline(demo_project)
    assert set(read_file_tree(demo_project)) == names


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_derived_files_are_recomputed(corruption, demo_project):
    expected = export_frame(demo_project)
    for pattern in DERIVED_FILES:
        CORRUPTIONS[corruption](min(demo_project.glob(pattern)))
    message = sda.export(demo_project, demo_project.parent / "out.parquet")
    assert "No descriptors for 'simulated-01'" in message
    assert "No predictions" in message
    assert run_pipeline(demo_project).equals(expected)
    new_region = add_region(demo_project, "simulated-01", "tumor", make_box(0, 0, 9, 9))
    assert new_region.id not in set(expected["region"])


def test_zeros_anywhere_in_a_cells_file_are_detected(tmp_path):
    rng = np.random.default_rng(0)
    cells = make_cell_frame(rng.random((3000, 2)), rng.choice(["B", "T"], 3000))
    project = import_frame(cells.assign(area=rng.random(3000)), tmp_path)
    path = next(project.glob("cells/*"))
    content = path.read_bytes()
    for start in range(4, len(content), 1999):
        path.write_bytes(content)
        write_zeros(path, start)
        with pytest.raises(CorruptFileError, match=path.name):
            export_frame(project)


def test_zeros_in_a_released_cells_file_are_detected(tmp_path):
    project = Path(
        shutil.copytree(RELEASED_DIRECTORY / "annotated" / "project", tmp_path / "project")
    )
    path = Project(project).get_verified_cells_file("bands")
    write_zeros(path, 100)
    with pytest.raises(CorruptFileError, match=path.name):
        export_frame(project)


def test_format_1_cells_with_integer_categories_pass_verification(tmp_path):
    anndata = pytest.importorskip("anndata")
    obs = make_cell_frame(make_grid(30), "B").assign(cluster=pd.Categorical(range(9)))
    anndata.AnnData(obs=obs.rename(index=str)).write_h5ad(tmp_path / "cells.h5ad")
    sda.import_data(tmp_path / "cells.h5ad", into=tmp_path / "project")
    path = next(tmp_path.glob("project/cells/*"))
    from napari_spatialda.io.cells.anndata import read_anndata

    table = cell_store.read_columns(path).replace_schema_metadata()
    categories = read_anndata(tmp_path / "cells.h5ad").columns["cluster"]
    cell_store.write_parquet(table.set_column(4, "cluster", categories), path)
    assert export_frame(tmp_path / "project")["cluster"].tolist() == list(range(9))


@pytest.mark.parametrize("pattern", ["cells/*", "regions/*.geojson"])
def test_file_of_another_sample_is_detected(pattern, demo_project):
    first_path, second_path = sorted(demo_project.glob(pattern))[:2]
    shutil.copyfile(first_path, second_path)
    with pytest.raises(CorruptFileError, match=second_path.name):
        export_frame(demo_project)


@pytest.mark.parametrize("is_valid", [True, False])
def test_import_with_missing_index_leaves_files_unchanged(is_valid, demo_project, tmp_path):
    expected = export_frame(demo_project)
    (tmp_path / "new.csv").write_text("x_um,y_um\n1,2\n" if is_valid else "x_um,y_um\n1,a\n")
    (demo_project / "project.json").unlink()
    initial_files = read_file_tree(demo_project)
    with pytest.raises(CorruptFileError, match=r"Copy project\.backup\.json to project\.json"):
        sda.import_data(tmp_path / "new.csv", into=demo_project)
    assert read_file_tree(demo_project) == initial_files
    shutil.copyfile(demo_project / "project.backup.json", demo_project / "project.json")
    assert export_frame(demo_project).equals(expected)


def test_import_after_restoring_an_old_index_keeps_newer_cell_files(tmp_path):
    project = import_frame(make_cell_frame(make_grid(30), "B", "a"), tmp_path)
    old_index = (project / "project.json").read_bytes()
    import_frame(make_cell_frame(make_grid(30), "B", "b"), tmp_path)
    (project / "project.json").write_bytes(old_index)
    import_frame(make_cell_frame(make_grid(30), "B", "c"), tmp_path)
    assert len(list(project.glob("cells/*"))) == 3


def test_removing_missing_regions_file_from_index_restores_export(demo_project):
    path = min(demo_project.glob("regions/*.geojson"))
    path.unlink()
    index = json.loads((demo_project / "project.json").read_bytes())
    index["region_files"].remove(path.name)
    (demo_project / "project.json").write_text(json.dumps(index))
    assert export_frame(demo_project, samples="simulated-01")["region"].isna().all()


def test_reimport_repairs_corrupt_cells_file(demo_project):
    expected = export_frame(demo_project)
    write_zeros(Project(demo_project).get_verified_cells_file("simulated-02"))
    sda.import_data(demo_project / "simulated" / "simulated-02.parquet", into=demo_project)
    assert export_frame(demo_project).equals(expected)


def test_duplicate_region_ids_do_not_change_predictions(demo_project):
    expected = sda.classify(demo_project, model="demo")
    first_id, other_id = expected.groupby("sample")["region"].first()[:2]
    path = demo_project / "regions" / f"{compute_file_key('simulated-02')}.geojson"
    path.write_text(path.read_text().replace(f'"{other_id}"', f'"{first_id}"'))
    assert sda.classify(demo_project, model="demo")["p_responder"].equals(expected["p_responder"])


def test_numpy_scalars_have_the_digest_of_their_values():
    assert compute_file_key(np.str_("P000-source-0")) == "p000-source-0-dad33f3245"
    assert compute_digest({np.str_("a"): [np.float64(1), np.int32(2)]}) == compute_digest(
        {"a": [1.0, 2]}
    )


def test_format_1_regions_file_with_numpy_key_is_read(tmp_path):
    project = Path(shutil.copytree(RELEASED_DIRECTORY / "project", tmp_path / "project"))
    expected = read_cohort(Project(project)).list_regions("P000-source-0")
    path = project / "regions" / "p000-source-0-dad33f3245.geojson"
    path.rename(path.with_stem(compute_numpy_file_key("P000-source-0")))
    assert read_cohort(Project(project)).list_regions("P000-source-0") == expected
