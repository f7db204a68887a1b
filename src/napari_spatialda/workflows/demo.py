"""The command ``demo``."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.regions import Region
from napari_spatialda.io.images import write_slide
from napari_spatialda.io.outputs import stage_outputs
from napari_spatialda.project.project import Project
from napari_spatialda.simulate import imaging, practice
from napari_spatialda.simulate.slides import Slide, simulate_slide
from napari_spatialda.workflows.classify import classify
from napari_spatialda.workflows.describe import describe
from napari_spatialda.workflows.importing.import_data import import_data
from napari_spatialda.workflows.train import Training, train

DEFAULT_PATIENT_COUNT = 24


def demo(into: PathLike | None = None, *, patients: int = DEFAULT_PATIENT_COUNT) -> Steps[Training]:
    """Simulate, train, classify and describe a cohort, in ``into`` or a temporary directory."""
    directory = to_path(into or tempfile.mkdtemp(prefix="spatialda-demo-"))
    index = Project(directory, create=True).index
    if any(not name.startswith("simulated-") for name in index.samples):
        raise InputError(
            f"{directory}: this project holds real samples. Put the demo in a new directory."
        )
    # An interrupted demo may have cells and no regions yet.
    if not any(directory.glob("regions/*.geojson")):
        yield from run_stage(_simulate_cohort(directory, patients), 0, 0.6)
    training = yield from run_stage(
        train(directory, name="demo", source="interface", target="tumor"), 0.6, 0.75
    )
    yield from run_stage(classify(directory, model="demo"), 0.75, 0.8)
    yield from run_stage(describe(directory), 0.8, 1)
    return training


def _simulate_cohort(directory: Path, patient_count: int) -> Steps[None]:
    """Write input files for ``patient_count`` patients, and import them into ``directory``."""
    simulated_directory = directory / "simulated"

    def write_slide_files(output_directory: Path, number: int) -> Slide:
        slide = simulate_slide(number)
        cells = pd.DataFrame(slide.cells.xy, columns=["x_um", "y_um"])
        cells["cell_type"] = np.array(slide.cells.types)[slide.cells.codes]
        cells.to_parquet(output_directory / f"{slide.name}.parquet")
        image = imaging.render_image(slide.cells)
        write_slide(
            output_directory / f"{slide.name}.ome.tif", image, imaging.CHANNELS, imaging.PIXEL_UM
        )
        return slide

    slides: list[Slide] = []
    with stage_outputs(simulated_directory) as staging_directory:
        for slide in map_in_threads(
            partial(write_slide_files, staging_directory), range(1, patient_count + 1)
        ):
            slides.append(slide)
            yield Progress("Simulating slides", 0.9 * len(slides) / patient_count)
        clinical_rows = [
            {"sample": slide.name, "patient": slide.patient, "label": slide.label}
            for slide in slides
        ]
        pd.DataFrame(clinical_rows).to_csv(staging_directory / "samples.csv", index=False)
    with stage_outputs(directory / "intensities") as staging_directory:
        for slide in slides:
            table = practice.simulate_intensities(slide)
            table.to_parquet(staging_directory / f"{slide.name}.parquet", use_dictionary=False)
        sheet = practice.simulate_clinical_sheet(slides)
        sheet.to_csv(staging_directory / "clinical.csv", index=False)
    yield from run_stage(
        import_data(
            simulated_directory, into=directory, samples=simulated_directory / "samples.csv"
        ),
        0.9,
        1,
    )
    with Project(directory).open_editor() as editor:
        for slide in slides:
            fov_pairs = zip(editor.allocate_region_ids(len(slide.fovs)), slide.fovs, strict=True)
            regions = [
                Region.from_vertices(region_id, slide.name, place_type, "rectangle", xy)
                for region_id, (place_type, xy) in fov_pairs
            ]
            editor.replace_regions(slide.name, [], regions)
