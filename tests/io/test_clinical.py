"""Import of the samples table and the roles table."""

import openpyxl
import pytest
from helpers import export_frame, read_file_tree

import napari_spatialda as sda
from napari_spatialda.project.project import Project


@pytest.fixture(autouse=True)
def _import_four_samples(import_table):
    import_table("sample,x,y,cell_type\n" + "".join(f"{sample},1,2,Tc\n" for sample in "abcd"))


def import_samples_table(project_path, text):
    """Import ``text`` as the samples table, and return the text of the import summary."""
    path = project_path.parent / "clinical.csv"
    path.write_text(text)
    return str(sda.import_data(into=project_path, samples=path))


def test_patient_ids_are_read_as_strings(project_path):
    text = "sample,patient,label\na,007,Yes\nb,7,yes\nc,NA,Yes\nz,9\n"
    summary = import_samples_table(project_path, text)
    assert Project(project_path).index.labels == {"007": "Yes", "7": "Yes", "NA": "Yes"}
    assert "with no cells: 'z'" in summary
    assert "no row in clinical.csv: 'd'" in summary


def test_conflicting_labels_raise_with_patient_id(project_path):
    expected_files = read_file_tree(project_path)
    with pytest.raises(sda.InputError, match="line 3: the patient 'P1' has two labels"):
        import_samples_table(project_path, "sample,patient,label\na,P1,yes\nb,P1,no\n")
    assert read_file_tree(project_path) == expected_files


def test_missing_patient_column_raises(project_path):
    with pytest.raises(sda.InputError, match="no column 'patient'"):
        import_samples_table(project_path, "sample,label\na,yes\n")


def test_label_groups_map_workbook_outcomes(project_path, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    data_rows = [("a", 7, "CR"), ("b", 8, "pr"), ("c", 9, "PD"), ("d", 10, "NE")]
    for row in [["Trial"], [], ["Sample", "Patient ID", "RECIST"], *data_rows]:
        sheet.append(row)
    sheet["B4"].number_format = "000"
    workbook.save(tmp_path / "trial.xlsx")
    options = {"into": project_path, "samples": tmp_path / "trial.xlsx", "label_column": "recist"}
    with pytest.raises(sda.InputError, match="'NE' are in no group"):
        sda.import_data(**options, label_groups="CR, PR = yes; SD, PD = no")
    sda.import_data(**options, label_groups="CR, PR = yes; SD, PD = no; NE =")
    assert Project(project_path).index.labels == {"007": "yes", "8": "yes", "9": "no"}


def test_roles_table_overrides_proposed_roles(project_path, tmp_path):
    roles_path = tmp_path / "roles.csv"
    roles_path.write_text("Cell type;Role\ntc;Tumour\n")
    sda.import_data(into=project_path, roles=roles_path)
    assert Project(project_path).index.roles == {"Tc": "tumor"}
    roles_path.write_text("cell_type,role\nTc,killer\n")
    with pytest.raises(sda.InputError, match="'killer' is not a role"):
        sda.import_data(into=project_path, roles=roles_path)


def test_unlisted_sample_is_not_assigned_to_patient_of_same_name(project_path):
    text = "sample,patient,label,surgery\na,c,yes,partial\nb,P2,no,total\n"
    import_samples_table(project_path, text)
    index = Project(project_path).index
    assert [index.labels.get(index.get_patient(sample)) for sample in "abc"] == ["yes", "no", None]


def test_place_type_exclude_omits_sample(project_path):
    import_samples_table(project_path, "sample,patient,place_type\na,P1,Exclude\nb,P1,\n")
    assert export_frame(project_path, rows="patients").set_index("patient")["cells"]["P1"] == 1


def test_placeholders_are_no_class_and_are_reported(project_path):
    text = (
        "#Patient Identifier\tSample Identifier\tStatus\n#STRING\tSTRING\tSTRING\n"
        "PATIENT_ID\tSAMPLE_ID\tlabel\n1\ta\tNone\n2\tb\t[Not Available]\n3\tc\t'--\n4\td\t-\n"
    )
    summary = import_samples_table(project_path, text)
    assert Project(project_path).index.labels == {"1": "None"}
    assert "read as missing: '-', '--', '[Not Available]'" in summary
    path = project_path.parent / "clinical.csv"
    sda.import_data(into=project_path, samples=path, label_groups="None = no; - = yes")
    assert Project(project_path).index.labels == {"1": "no", "4": "yes"}


@pytest.mark.parametrize("placeholder", ["#N/A", "#REF!", "unknown", "-"])
def test_placeholder_is_no_patient(placeholder, project_path):
    with pytest.raises(sda.InputError, match=f"line 3: 'patient' holds '{placeholder}'"):
        import_samples_table(project_path, f"sample,patient\na,NA\nb,{placeholder}\n")


def test_ids_are_joined_across_tables_despite_case_and_decimals(project_path, import_table):
    import_table("sample,x,y\n1,0,0\n", "other.csv")
    import_samples_table(project_path, "sample,patient\nA,P01\nb,p01\nc,7\nd,007\n1.0,2\n")
    import_samples_table(project_path, "patient,label\np01,yes\n7.0,no\n2.0,no\n")
    index = Project(project_path).index
    assert list(map(index.get_patient, "abcd1")) == ["P01", "P01", "7", "007", "2"]
    assert index.labels == {"P01": "yes", "7": "no", "2": "no"}
