"""Detection and parsing of each vendor's cell table, on small synthetic files."""

import pytest

QUPATH_TABLE = (
    "Image\tObject ID\tObject type\tClassification\tCentroid X µm\tCentroid Y µm\n"
    "a.ome.tif\t1\tCell\tCD3: CD8\t10\t20\n"
    "a.ome.tif\t2\tAnnotation\tTumor\t50\t50\n"
    "a.ome.tif\t3\tCell\t\t80\t20\n"
)


def make_inform_header(unit, *phenotype_headers):
    headers = ["Sample Name", "Cell ID", "Cell X Position", "Cell Y Position"]
    return "\t".join([*headers, f"Nucleus Area ({unit})", *phenotype_headers]) + "\n"


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        (QUPATH_TABLE, [["a", 10, 20, "CD3: CD8"], ["a", 80, 20, "Unclassified"]]),
        ("Class\tCentroid X px\tCentroid Y px\nB\t10\t20\n", [["f", 5, 10, "B"]]),
        (
            make_inform_header("pixels", "Phenotype") + "k.im3\t1\t10\t20\t3\tB\n",
            [["k", 5, 10, "B"]],
        ),
        (
            make_inform_header("square microns", "Phenotype") + "k.im3\t1\t10,5\t20\t3\tB\n",
            [["k", 10.5, 20, "B"]],
        ),
        (
            "\ufeffImage Location,Analysis Inputs,XMin,XMax,YMin,YMax,Dye 1 Positive,Dye 2 "
            "Positive,Dye 2 Positive Nucleus,Classifier Label\n"
            'C:\\scans\\k.qptiff,"Dye 1:DAPI ; Dye 2:CD8 ; Size:3",10,30,40,60,1,1,1,TUMOUR\n',
            [["k", 10, 25, "CD8+"]],
        ),
        ("CellID,X_centroid,Y_centroid\n1,10,20\n", [["f", 5, 10, "Unclassified"]]),
        (
            "cell_id,x_centroid,y_centroid,transcript_counts,cell_area\na,10,20,1,1\n",
            [["f", 10, 20, "Unclassified"]],
        ),
        (
            "fov,cell_ID,CenterX_local_px,CenterY_local_px,CenterX_global_px,CenterY_global_px\n"
            "1,0,1,1,1,1\n1,1,2,2,10,20\n",
            [["f", 5, 10, "Unclassified"]],
        ),
        ("Object,centroid-0,centroid-1\n1,10,200\n", [["f", 100, 5, "Unclassified"]]),
        ("index,axis-0,axis-1,cell_type\n0,10,200,B\n", [["f", 100, 5, "B"]]),
    ],
)
def test_vendor_is_detected_from_headers(text, expected_rows, import_directory):
    cells, _ = import_directory({"f.csv": text}, pixel_size=0.5)
    assert cells.iloc[:, :4].to_numpy().tolist() == expected_rows


def test_inform_cells_are_deduplicated(import_directory):
    calls = ["CD3+\tCD8+", "CD3+\tCD8-", "CD3-\tCD8+", "CD3-\tCD8-", "\t"]
    header = make_inform_header("microns", "Phenotype CD3", "Phenotype CD8")
    rows = "".join(f"k.im3\t{index}\t{index}\t0\t1\t{call}\n" for index, call in enumerate(calls))
    files = {
        "k_cell_seg_data.txt": header + rows,
        "merge_cell_seg_data.txt": header + rows + rows,
        "k_cell_seg_data_summary.txt": header + "k.im3\tall\t\t\t1\t\t\n",
    }
    cells, summary = import_directory(files)
    assert cells["cell_type"].tolist() == ["CD3+ CD8+", "CD3+", "CD8+", "Negative", "Negative"]
    assert "Rows read: 15. Dropped: 5 repeats of a cell, 5 duplicated in another file." in summary
    assert "inForm summary" in summary


@pytest.mark.parametrize(
    ("text", "expected_types"),
    [
        (
            make_inform_header("microns", "Phenotype-Lineage")
            + "k\t1\t0\t0\t1\tCK+\nk\t2\t1\t1\t1\tCD8+\n",
            ["CK+", "CD8+"],
        ),
        ("x_um,y_um,CD8_positive\n0,0,Positive\n1,1,neg\n", ["CD8+", "Negative"]),
    ],
)
def test_non_numeric_marker_calls_are_parsed(text, expected_types, import_directory):
    cells, _ = import_directory({"a.txt": text, "log.txt": ""})
    assert cells["cell_type"].tolist() == expected_types


def test_steinbock_intensities_are_joined_on_object_id(import_directory):
    files = {
        "regionprops/k.csv": "Object,centroid-0,centroid-1\n1,10,200\n2,0,0\n",
        "intensities/k.csv": "Object,CD3\n2,0.5\n1,7.5\n",
    }
    cells, _ = import_directory(files, pixel_size=1)
    assert cells[["x_um", "y_um", "CD3"]].to_numpy().tolist() == [[200, 10, 7.5], [0, 0, 0.5]]
