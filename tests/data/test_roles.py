"""Markers, signs and words in names, and the roles that are proposed from them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_spatialda.data.roles import ROLES, propose_role
from napari_spatialda.data.type_names import parse_type_name

NAMES_BY_ROLE = {
    "T": (
        "CD3+ CD8+ Granzyme B+; CD8+ GzmB+; Stromal CD8 T cell; CD8T; CD4Tcells; naiveTc; Tregs; "
        "CD3posCD20neg; CD3: CD8; Intratumoral CD8+; Stroma: CD8; CD8+ TILs; Helper_T+; CD8hi; "
        "CD8 (Opal 520)+; PanCK-CD8+; PanCK− CD3+; Natural Killer T; FoxP3+; cd8_t_cells; T-cell; "
        "Tumor-infiltrating T cells; CD8 Positive; CD20-/CD3+"
    ),
    "B": "B; B+; B cells; Bcell; Memory B; Stromal B cells; CD3-CD20+; CD20+ Ki67+; Ki67+ B; B_1",
    "tumor": (
        "PanCK+ b-catenin+; Luminal B tumor; Tumor B; Tumor: Negative; PanCK+PD-L1-; AMACR+PD-L1-; "
        "CK7+; Pan-Keratin+; B cell lymphoma; CD20+ lymphoma; Triple negative tumor; "
        "Tumor/Epithelial; CD8-PanCK+; PanCK+ CD56+; PD-L1+ tumour; SOX10+; CD3- CD20- CK+"
    ),
    "immune": (
        "Stromal TILs; CD68+PD-L1-; DCMono; Otherimmune; NK/T; CD3-CD56+; CD3- CD8+; CD4+ CD68+; "
        "CD68+ macrophages GzmB+; Macrophage B; CD3+ CD20+; plasma cells; CD4+ macrophages; CD11B+"
    ),
    "other": (
        "PanCK-PD-L1+; CD68-PD-L1+; Granzyme B+; Cathepsin B+; cluster B; Luminal B; T-bet+; "
        "PanCK-; PanCK neg; CD8: Negative; CD8 (-); CD68-TIGIT+; non-tumor; Nonimmune; Not T; "
        "tumor cells / immune cells; immune cells / vasculature; PanCK+ CD8+; Keratinocyte; "
        "Tumor stroma; Peritumoral; B-; CD31+; CD34+; B7-H3+; HLA-B+; Normal CK+; TC; Stroma; 7"
    ),
}


@pytest.mark.parametrize("role", NAMES_BY_ROLE)
def test_role_is_proposed_from_markers_and_words(role):
    names = NAMES_BY_ROLE[role].split("; ")
    assert {name: propose_role(name) for name in names} == dict.fromkeys(names, role)


def test_name_is_parsed_into_signed_markers_and_words():
    name = parse_type_name("CD68-PD-L1+ cd45ro+ non-tumor Stromal cells")
    assert name.positive == ("pdl1", "cd45ro")
    assert name.negative == ("cd68",)
    assert name.words == ("stromal", "cells")


@settings(derandomize=True, max_examples=200)
@given(st.text("CDBTnoeg38+-_ /:(µ\u0301²", max_size=30))
def test_any_name_has_a_role_other_than_ignore(name):
    assert propose_role(name) in set(ROLES) - {"ignore"}
