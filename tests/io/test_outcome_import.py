"""Named outcomes, survival, patients and batches in an import."""

import pandas as pd
import pytest
from helpers import read_file_tree

import napari_spatialda as sda
from napari_spatialda.data.clinical import get_patient_values, select_where


@pytest.fixture
def import_samples(project_path, import_table):
    """A project of the samples a to h, and a function that imports a samples table into it."""
    rows = "".join(f"{sample},1,2,Tc,C{index // 2}\n" for index, sample in enumerate("abcdefgh"))
    import_table("sample,x,y,cell_type,case\n" + rows)

    def import_text(text, name="clinical.csv", **options):
        (project_path.parent / name).write_text(text)
        summary = sda.import_data(into=project_path, samples=project_path.parent / name, **options)
        return sda.read_project(project_path), str(summary)

    return import_text


def make_table(**columns):
    """Return CSV text with a patient for each sample, and ``columns`` split at commas."""
    frame = pd.DataFrame({name: values.split(",") for name, values in columns.items()})
    frame.insert(0, "sample", list("abcdefgh")[: len(frame)])
    if "patient" not in frame:
        frame.insert(1, "patient", frame["sample"].str.upper())
    return frame.to_csv(index=False)


def test_second_label_column_is_a_separate_outcome(import_samples):
    import_samples(make_table(label="yes,no,yes", stage="I,II,II"))
    cohort, summary = import_samples(make_table(grade="low,high"), "b.csv", label_column="Grade")
    assert cohort.get_outcome("label").values == {"A": "yes", "B": "no", "C": "yes"}
    assert cohort.get_outcome().values == {"A": "low", "B": "high"}
    assert "'grade' is used unless" in summary
    assert get_patient_values(cohort, "stage")["C"] == "II"


def test_new_table_version_updates_every_outcome(import_samples):
    options = {"time_column": "os", "event_column": "code", "event_value": 2}
    import_samples(make_table(best="CR,PD,PR", os="5,6,7", code="2,1,1"), **options)
    groups = {"label_column": "best", "label_groups": "CR, PR = yes; PD = no"}
    import_samples(make_table(best="CR,PD,PR", os="5,6,7", code="2,1,1"), **groups)
    cohort, _ = import_samples(make_table(best="PD,PR", os="5,9", code="2,2"))
    assert cohort.get_outcome("best").values == {"A": "no", "B": "yes"}
    assert cohort.get_outcome("os").values == {"A": "event", "B": "event"}
    assert cohort.get_outcome("os").times == {"A": 5, "B": 9}


def test_times_are_refused_as_labels(import_samples):
    with pytest.raises(sda.InputError, match=r"8 different numbers.*--time-column"):
        import_samples(make_table(os="1,20,33,4.5,58,61,72,80"), label_column="os")
    import_samples(make_table(os="1,2", dead="1,0"), time_column="os", event_column="dead")
    with pytest.raises(sda.InputError, match="would ignore censoring"):
        import_samples(make_table(os="1,2"), label_column="os", label_groups="1 = a; 2 = b")
    cohort, _ = import_samples(make_table(label="1,2,3,1,2,3,4,4"))
    assert set(cohort.get_outcome().values.values()) == set("1234")


@pytest.mark.parametrize(
    ("header", "values", "event_value"),
    [
        ("status", "1.0,0,0,1", ""),
        ("survival_status", "1,0,0,1", ""),
        ("vital status", "Dead,alive,ALIVE,dead", ""),
        ("died", "Yes,no,No,Y", ""),
        ("event", "TRUE,FALSE,FALSE,TRUE", ""),
        ("OS_STATUS", "1:DECEASED,0:LIVING,0:LIVING,1:DECEASED", ""),
        ("DFS_STATUS", "1:Recurred/Progressed,0:DiseaseFree,0:DiseaseFree,1:Recurred", ""),
        ("censor", "dead,censored,alive,dead", ""),
        ("OS_Censor", "0,1,1,0", "0"),
        ("status", "2.0,1.0,1.0,2.0", 2),
        ("status", "DOD,NED,AWD,DOC", "dod, DOC"),
    ],
)
def test_event_spellings_give_the_same_outcome(import_samples, header, values, event_value):
    text = make_table(
        os="10,20,30,40,50,NA", **{header: f"{values},unknown,{values.split(',')[0]}"}
    )
    cohort, summary = import_samples(
        text, time_column="OS", event_column=header, event_value=event_value
    )
    outcome = cohort.get_outcome()
    assert outcome.values == {"A": "event", "B": "censored", "C": "censored", "D": "event"}
    assert outcome.times == {"A": 10, "B": 20, "C": 30, "D": 40}
    assert "2 events in 4 patients" in summary
    assert "median follow-up is 30" in summary
    assert "missing time or event: 4 patients" in summary


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("OS_Censor", "1,0"),
        ("CNSR", "1,0"),
        ("alive", "yes,no"),
        ("Survival", "1,0"),
        ("disease_free", "1,0"),
        ("status", "1,2"),
        ("status", "DOD,NED"),
    ],
)
def test_ambiguous_event_column_asks(import_samples, project_path, header, values):
    expected_files = read_file_tree(project_path)
    with pytest.raises(sda.InputError, match=r"which value.*--event-value"):
        import_samples(
            make_table(t="1,2", **{header: values}), time_column="t", event_column=header
        )
    assert read_file_tree(project_path) == expected_files


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"t": "1,-2", "e": "1,0"}, "'B' has the negative time -2"),
        ({"patient": "P,P", "t": "1,2", "e": "1,1"}, "'P' has two times"),
        ({"patient": "P,P", "t": "1,1", "e": "1,0"}, "'P' has two values"),
        ({"t": "1,2020-01-02", "e": "1,0"}, "not a number"),
    ],
)
def test_invalid_survival_raises(import_samples, columns, message):
    with pytest.raises(sda.InputError, match=message):
        import_samples(make_table(**columns), time_column="t", event_column="e")


def test_patient_table_adds_columns_and_stored_columns_make_outcomes(import_samples, project_path):
    import_samples(make_table(patient="P,P,Q", age="1,1,2"))
    import_samples("patient;age;os;dead\nP;61;1,5;yes\nQ;70;2,5;no\n", "patients.csv")
    sda.import_data(into=project_path, time_column="os", event_column="dead")
    cohort = sda.read_project(project_path)
    assert cohort.get_outcome().times == {"P": 1.5, "Q": 2.5}
    assert get_patient_values(cohort, "age")["P"] == "61"


def test_patients_must_be_named_or_stated(import_samples, project_path):
    with pytest.raises(sda.InputError, match=r"--patient-column.*--sample-as-patient"):
        import_samples("sample,label\na,yes\n")
    with pytest.raises(sda.InputError, match="no patient is named"):
        sda.read_project(project_path).check_patients_named()
    cohort, _ = import_samples("sample,label\na,yes\n", sample_as_patient=True)
    cohort.check_patients_named()
    assert cohort.get_outcome().values == {"a": "yes"}


def test_patient_column_is_read_from_the_samples_table_or_the_cells(import_samples, project_path):
    sda.import_data(into=project_path, patient_column="Case")
    cohort = sda.read_project(project_path)
    cohort.check_patients_named()
    assert [cohort.samples[name].patient for name in "abc"] == ["C0", "C0", "C1"]
    cohort, _ = import_samples("sample,donor,label\na,D1,yes\n", patient_column="donor")
    assert cohort.get_outcome().values == {"D1": "yes"}


def test_batch_columns_are_proposed_and_replaced(import_samples, project_path):
    halves = "x,x,x,x,y,y,y,y"
    columns = dict.fromkeys(["scanBatch", "TMA", "Site ID", "tumor_site", "sex"], halves)
    cohort, summary = import_samples(make_table(**columns, slide="1,2,3,4,5,6,7,8"))
    assert cohort.batch_columns == ("scanBatch", "TMA", "Site ID")
    assert "Taken for batches" in summary
    for names, expected in ((["SEX", "tma"], ("sex", "TMA")), ("none", ())):
        sda.import_data(into=project_path, batch_column=names)
        assert sda.read_project(project_path).batch_columns == expected
    with pytest.raises(sda.InputError, match="'run' is not a column"):
        sda.import_data(into=project_path, batch_column="run")


def test_where_joins_values_by_or_and_columns_by_and(import_samples):
    cohort, _ = import_samples(make_table(label="y,n,y,n", stage="1.0,2.0,3.0,1.0", sex="F,F,F,M"))
    subset = select_where(cohort, ["Stage=1", "stage = 2", "sex=f"])
    assert list(subset.samples) == ["a", "b"]
    assert subset.get_outcome().values == {"A": "y", "B": "n"}
    assert list(select_where(cohort, {"label": "y", "stage": [1, 2]}).samples) == ["a"]
    for where in ("stage=4", "grade=1", "stage", "stage!=1", ["sex=M", "stage=2"]):
        with pytest.raises(sda.InputError):
            select_where(cohort, where)


def test_frame_takes_survival_from_cell_columns():
    cells = pd.DataFrame({"x": [1.0, 2], "y": 1.0, "cell_type": "T", "sample": ["a", "b"]})
    cells = cells.assign(case=["P", "Q"], os=[3.5, 4.0], dead=[True, False])
    cohort = sda.from_frame(
        cells, pixel_size=1, patient_column="case", time_column="os", event_column="dead"
    )
    assert cohort.get_outcome().values == {"P": "event", "Q": "censored"}
    assert cohort.get_outcome().times == {"P": 3.5, "Q": 4}


@pytest.mark.parametrize(
    "text",
    [
        'sample,patient,count,age\na,A,"1,234.5",61.5\nb,B,987,NA\n',
        "sample;patient;count;age\na;A;1.234,5;61,5\nb;B;987;\n",
        "sample;patient;count;age\na;A;1 234,5;61,5\nb;B;987;n/a\n",
    ],
)
def test_clinical_numbers_are_stored_in_plain_notation(import_samples, text):
    cohort, _ = import_samples(text)
    attributes = [cohort.samples[name].attributes for name in "ab"]
    assert [(row["count"], row["age"]) for row in attributes] == [("1234.5", "61.5"), ("987", "")]


def test_event_column_without_censored_values_warns(import_samples):
    _, summary = import_samples(make_table(t="1,2,3", e="1,,1"), time_column="t", event_column="e")
    assert "Warning: Every value of 'e' is an event" in summary


def test_event_answer_does_not_apply_to_another_coding(import_samples):
    columns = {"time_column": "t", "event_column": "e", "event_value": 2}
    import_samples(make_table(t="1,2", e="2,1"), **columns)
    cohort, _ = import_samples(make_table(t="1,2", e="dead,alive"))
    assert cohort.get_outcome().values == {"A": "event", "B": "censored"}
    with pytest.raises(sda.InputError, match="which value"):
        import_samples(make_table(t="1,2", e="3,1"))


def test_labels_of_samples_move_to_the_patients_named_later(import_samples):
    import_samples("sample,label\na,x\nb,x\nc,y\nd,y\ne,x\n", sample_as_patient=True)
    text = "sample,patient\na,c\nb,c\nc,a\nd,Q\ne,Q\n"
    cohort, summary = import_samples(text, "patients.csv")
    assert cohort.get_outcome().values == {"c": "x", "a": "y"}
    assert "'Q' had different values" in summary
