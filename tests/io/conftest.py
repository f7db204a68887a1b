"""Fixtures that write input files and import them into ``project_path``."""

import pytest
from helpers import export_frame

import napari_spatialda as sda


@pytest.fixture
def project_path(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def input_directory(tmp_path):
    directory = tmp_path / "input"
    directory.mkdir()
    return directory


@pytest.fixture
def import_table(tmp_path, project_path):
    """Return a function that imports ``content`` as one file and returns the exported cells."""

    def import_content(content, file_name="s.csv", *, pixel_size=1, **options):
        path = tmp_path / file_name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        sda.import_data(path, into=project_path, pixel_size=pixel_size, **options)
        return export_frame(project_path)

    return import_content


@pytest.fixture
def import_directory(input_directory, project_path):
    """Return a function that adds files to ``input_directory`` and imports that directory.

    The function returns the exported cells and the text of the import summary.
    """

    def import_files(text_by_file_name, **options):
        for file_name, text in text_by_file_name.items():
            path = input_directory / file_name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        summary = sda.import_data(input_directory, into=project_path, **options)
        return export_frame(project_path), str(summary)

    return import_files
