import pytest

from napari_spatialda.data.channels import assign_channel_colors, select_default_channels


@pytest.mark.parametrize(
    ("names", "expected_colors"),
    [
        (
            ["CD8 (Opal 520)", "FoxP3", "PD-L1", "DAPI", "Pan-Keratin", "Autofluorescence"],
            {"DAPI": "blue", "Pan-Keratin": "green", "CD8 (Opal 520)": "red"},
        ),
        (
            ["HOECHST1", "blank", "Empty", "HOECHST2", "CD44", "CD45", "Ki67"],
            {"HOECHST1": "blue", "CD45": "green", "CD44": "red"},
        ),
        (["CD3", "SMA", "E-cadherin"], {"E-cadherin": "green", "CD3": "red", "SMA": "blue"}),
        (
            [f"channel {number}" for number in range(1, 49)],
            {"channel 1": "blue", "channel 2": "green", "channel 3": "red"},
        ),
        (["phase"], {"phase": "gray"}),
        (["blank"], {"blank": "gray"}),
    ],
)
def test_default_channels_have_usual_colors(names, expected_colors):
    default_names = select_default_channels(names)
    colors = assign_channel_colors(default_names, names)
    assert dict(zip(default_names, colors, strict=True)) == expected_colors


def test_added_channels_get_unused_colors():
    names = ["DNA_1", "DNA_2", "PanCK", "CD3", "CD20", "CD68"]
    assert assign_channel_colors(["CD20", "CD3", "DNA_2"], names) == ["green", "red", "blue"]
    assert len(set(assign_channel_colors(names, names))) == len(names)
