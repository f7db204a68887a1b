"""Every setting, declared once. Forms, flags, saved runs and the reference are made from these."""

from collections.abc import Mapping
from numbers import Number
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from napari_spatialda._utils.arguments import to_names
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names

EncoderName = Literal["arrangements", "samcnet", "samcnet-published", "dgcnn"]
MethodName = Literal[
    "auto", "none", "align", "smum+scpc", "smum", "scpc", "dann", "defrec+pcm", "gast", "supervised"
]
Device = Literal["auto", "cpu", "cuda", "mps"]
# Exact searches need float64, which MPS lacks.
SearchDevice = Literal["auto", "cpu", "cuda"]
NetworkSize = Literal["auto", "paper", "small"]
ProposalLayout = Literal["grid", "bands", "niches"]
AggregatorName = Literal["abmil", "clam-sb", "transmil"]
CitVariant = Literal["all", "none", "no-tls", "no-margin", "no-density", "no-mixing"]

_NETWORK_METHODS: tuple[MethodName, ...] = (
    *("none", "align", "smum+scpc", "smum", "scpc", "dann", "defrec+pcm", "gast"),
    "supervised",
)
# The first method of each encoder is its default.
METHODS_BY_ENCODER: dict[EncoderName, tuple[MethodName, ...]] = {
    "arrangements": ("align", "none", "supervised"),
    "samcnet": _NETWORK_METHODS,
    "samcnet-published": _NETWORK_METHODS,
    "dgcnn": _NETWORK_METHODS,
}
ALL_METHODS: list[str] = list(
    dict.fromkeys(name for methods in METHODS_BY_ENCODER.values() for name in methods)
)

MAX_NICHE_COUNT = 40

Folds = Annotated[
    int, Field(ge=2, le=20, title="Folds", description="Patient folds, one model for each.")
]
Seed = Annotated[
    int, Field(ge=0, le=2**31 - 1, title="Seed", description="Fixes the folds and the training.")
]
DeviceSetting = Annotated[
    Device,
    Field(
        title="Device",
        description="Where a network runs. auto prefers CUDA, then Apple's MPS, then the CPU.",
    ),
]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Return the settings with ``values``, or raise ``InputError`` for an invalid one."""
        try:
            return cls(**values)
        except ValidationError as error:
            detail = error.errors()[0]
            if not detail["loc"]:
                raise detail["ctx"]["error"] from None
            value_text = "" if detail["type"] == "missing" else f" = {detail['input']!r}"
            raise InputError(f"Setting {detail['loc'][0]}{value_text}: {detail['msg']}.") from error


class ImportSettings(Settings):
    pixel_size: float | None = Field(
        default=None,
        gt=0,
        le=1e6,
        title="Pixel size (µm)",
        description="µm per unit of positions in pixels or of no stated unit; 1 if they are in µm. "
        "It overrides an image's own pixel size.",
    )
    x_column: str = Field(default="", title="x column", description="The column of x, if unknown.")
    y_column: str = Field(default="", title="y column", description="The column of y, if unknown.")
    type_column: str = Field(
        default="", title="Type column", description="The column of cell types, if unknown."
    )
    sample_column: list[str] = Field(
        default=[],
        title="Sample column",
        description="The column that tells images apart, if unknown. May be repeated, for "
        "columns that do so only together.",
    )
    allow_overlay: bool = Field(
        default=False,
        title="Allow overlay",
        description="Keep groups of cells in one sample though they lie on top of each other, as "
        "registered sections do.",
    )
    swap_xy: bool = Field(default=False, title="Swap x and y", description="Swap x and y.")
    flip_x: bool = Field(
        default=False, title="Flip x", description="Mirror x in the image, or in the cells' extent."
    )
    flip_y: bool = Field(
        default=False, title="Flip y", description="Mirror y in the image, or in the cells' extent."
    )
    offset_x: float = Field(
        default=0, ge=-1e7, le=1e7, title="Offset x (µm)", description="µm to add to x, last."
    )
    offset_y: float = Field(
        default=0, ge=-1e7, le=1e7, title="Offset y (µm)", description="µm to add to y, last."
    )
    label_column: str = Field(
        default="",
        title="Outcome column",
        description="The column of the samples table with an outcome's classes, if not label. "
        "The outcome takes its name.",
    )
    time_column: str = Field(
        default="",
        title="Time column",
        description="The column of follow-up times of a survival outcome, which takes its name.",
    )
    event_column: str = Field(
        default="",
        title="Event column",
        description="The column that says whether the time ended in the event.",
    )
    event_value: str = Field(
        default="",
        title="Event value",
        description="The value of the event column that means the event, if that is ambiguous.",
    )
    patient_column: str = Field(
        default="",
        title="Patient column",
        description="The column of patient ids, if not patient.",
    )
    sample_as_patient: bool = Field(
        default=False,
        title="Each sample is its own patient",
        description="State that no two samples without a named patient come from one person.",
    )
    batch_column: list[str] | None = Field(
        default=None,
        title="Batch columns",
        description="A column of the samples table that is a technical batch, or none. May be "
        "repeated, and replaces the proposed columns.",
    )
    replace: bool = Field(
        default=False,
        title="Replace samples",
        description="Replace the cells of samples that the project already has. Regions stay.",
    )
    annotation_set: str = Field(
        default="",
        title="Annotation set",
        description="The set for the outlines, such as their author's name. Else the active set, "
        "or a new one if they cover the same tissue as it does.",
    )
    author: str = Field(default="", title="Author", description="The author of the outlines.")
    delete_missing: bool = Field(
        default=False,
        title="Delete missing regions",
        description="Delete the regions that were exported, and that the returned file lacks.",
    )

    @field_validator("sample_column", mode="before")
    @classmethod
    def _list_sample_columns(cls, names: Any) -> list[str]:
        return list(filter(None, to_names(names)))

    @field_validator("batch_column", mode="before")
    @classmethod
    def _list_batch_columns(cls, names: Any) -> list[str] | None:
        return None if names is None else to_names(names)

    @field_validator("event_value", mode="before")
    @classmethod
    def _format_event_value(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Number) else value

    @model_validator(mode="after")
    def _validate_clinical_columns(self) -> Self:
        if self.patient_column and self.sample_as_patient:
            raise InputError(
                "patient_column and sample_as_patient contradict each other. Give one of them."
            )
        columns = (self.time_column, self.event_column)
        if (any(columns) or self.event_value) and not all(columns):
            raise InputError(
                "A survival outcome needs both a time column (--time-column) and an event column "
                "(--event-column). Give both."
            )
        return self

    @property
    def clinical_columns(self) -> list[str]:
        """The named columns of patients and outcomes."""
        names = (self.patient_column, self.label_column, self.time_column, self.event_column)
        return [name for name in names if name]


class TopologySettings(Settings):
    aggregate_radius: float = Field(
        default=20,
        ge=1,
        le=200,
        title="Aggregate radius (µm)",
        description="B and T cells this close, in µm, can belong to one aggregate.",
    )
    aggregate_core: int = Field(
        default=5,
        ge=2,
        le=500,
        title="Cells in that radius",
        description="B and T cells within the radius that put a cell in an aggregate's core.",
    )
    tls_b_cells: int = Field(
        default=50,
        ge=1,
        le=100_000,
        title="B cells in a TLS",
        description="The minimum B cell count of a TLS; with no B role, of lymphocytes.",
    )
    tls_t_cells: int = Field(
        default=10,
        ge=0,
        le=100_000,
        title="T cells in a TLS",
        description="The minimum T cell count of a TLS, if any type has the role T.",
    )
    tumor_smoothing: float = Field(
        default=30,
        ge=5,
        le=500,
        title="Tumor smoothing (µm)",
        description="The standard deviation, in µm, of the blur that outlines the tumor.",
    )
    margin_width: float = Field(
        default=100,
        ge=1,
        le=5000,
        title="Margin width (µm)",
        description="How far from the tumor border, in µm, the margin fades to 0.",
    )
    tumor_source: Literal["auto", "cells", "outline"] = Field(
        default="auto",
        title="Tumor border from",
        description="Tumor cells, or the regions drawn as tumor. auto takes the outline in a "
        "sample without tumor cells.",
    )


class NicheSettings(Settings):
    niche_count: int | None = Field(
        default=None,
        ge=2,
        le=MAX_NICHE_COUNT,
        title="Niches",
        description="The number of niches; else the largest that is stable across samples.",
    )


class ProposalSettings(Settings):
    layout: ProposalLayout = Field(
        default="grid",
        title="Layout",
        description="A grid of squares, bands about the tumor border, or the outlines of niches.",
    )
    niche: str = Field(
        default="",
        title="Only the niche",
        description="With the layout niches, the one niche to outline; else all of them.",
    )
    niche_place_type: str = Field(
        default="",
        title="Its place-type",
        description="The place-type of that niche's regions; else it follows from tumor share.",
    )
    fov_size: float = Field(
        default=350,
        ge=50,
        le=10_000,
        title="Square (µm)",
        description="The side of a square in µm.",
    )
    band_width: float = Field(
        default=200,
        ge=20,
        le=5000,
        title="Interface width (µm)",
        description="The width in µm of the interface band, half on each side of the border.",
    )
    fewest_cells: int = Field(
        default=150,
        ge=1,
        le=1_000_000,
        title="Fewest cells",
        description="A region with fewer cells is not proposed.",
    )
    normal_below: float = Field(
        default=0.1,
        ge=0,
        le=1,
        title="Normal below",
        description="A square with a smaller share of tumor cells is normal.",
    )
    tumor_above: float = Field(
        default=0.6,
        ge=0,
        le=1,
        title="Tumor above",
        description="A square with a larger share of tumor cells is tumor.",
    )


class SlideSettings(Settings):
    label_column: str = Field(
        default="",
        title="Outcome column",
        description="The column of the samples table with the classes, if not label.",
    )
    label_groups: str = Field(
        default="",
        title="Outcome groups",
        description="Joins that column's values into classes, as in 'CR, PR = yes; SD, PD = no'.",
    )
    patient_column: str = Field(
        default="",
        title="Patient column",
        description="The column of patient ids, if not patient or case_id.",
    )
    sample_as_patient: bool = Field(
        default=False,
        title="Each slide is its own patient",
        description="State that no two slides come from one person, if no column says so.",
    )
    batch_column: list[str] = Field(
        default=[],
        title="Batch columns",
        description="A column of the samples table that is a technical batch, or none. May be "
        "repeated, and replaces the proposed columns.",
    )
    inside: str = Field(
        default="",
        title="Only inside",
        description="Use only the tiles inside regions with this tag, such as tumor.",
    )

    @field_validator("batch_column", mode="before")
    @classmethod
    def _list_batch_columns(cls, names: Any) -> list[str]:
        return to_names(names)


class TileSettings(SlideSettings):
    aggregator: AggregatorName = Field(
        default="abmil", title="Aggregator", description="How a slide's tiles are pooled."
    )
    cit: CitVariant = Field(
        default="all",
        title="CIT descriptors",
        description="Which descriptors join each embedding: all, none, or all but one group.",
    )
    folds: Folds = 5
    seed: Seed = 0
    epochs: int = Field(
        default=40, ge=1, le=10_000, title="Epochs", description="Passes over the training slides."
    )
    hidden: int = Field(
        default=256,
        ge=16,
        le=4096,
        multiple_of=8,
        title="Hidden width",
        description="The width of the aggregator's layers.",
    )
    rate: float = Field(
        default=1e-4, gt=0, le=1, title="Learning rate", description="Adam's learning rate."
    )
    device: DeviceSetting = "auto"


class TrainSettings(Settings):
    source: str = Field(
        default="",
        title="Source",
        description="The place-type whose labels are learned; else all regions.",
    )
    target: str = Field(
        default="",
        title="Target",
        description="The place-type to adapt to. Its labels only score the model.",
    )
    outcome: str = Field(
        default="", title="Outcome", description="The outcome to learn; else the default one."
    )
    covariate: list[str] = Field(
        default=[],
        title="Covariates",
        description="A clinical column that the tissue is compared with. May be repeated.",
    )
    where: list[str] = Field(
        default=[],
        title="Only where",
        description="COLUMN=VALUE: use only the samples that match. May be repeated.",
    )
    encoder: EncoderName = Field(
        default="arrangements",
        title="Model",
        description="arrangements trains in seconds. The others are networks, best on a GPU.",
    )
    method: MethodName = Field(
        default="auto",
        title="Adaptation",
        description="auto is align for arrangements and none for a network. "
        "supervised learns the target's own labels.",
    )
    domain: str = Field(
        default="place_type",
        title="Adapt across",
        description="The column of the samples table that holds the source and the target.",
    )
    ignore_markers: bool = Field(
        default=False,
        title="Ignore markers",
        description="Learn from cell types only, so that the model also accepts other panels.",
    )
    folds: Folds = 5
    seed: Seed = 0
    epochs: int = Field(
        default=0,
        ge=0,
        le=10_000,
        title="Epochs",
        description="A network's maximum passes over the source regions. 0 sets it by size.",
    )
    size: NetworkSize = Field(
        default="auto",
        title="Network size",
        description="auto is the paper's size on a GPU that trains it in minutes, else small.",
    )
    device: DeviceSetting = "auto"

    @field_validator("source", "target", "outcome", mode="before")
    @classmethod
    def _replace_none(cls, name: Any) -> Any:
        return "" if name is None else name

    @field_validator("covariate", mode="before")
    @classmethod
    def _list_covariates(cls, names: Any) -> list[str]:
        return to_names(names)

    @field_validator("where", mode="before")
    @classmethod
    def _list_conditions(cls, where: Any) -> list[str]:
        if not isinstance(where, Mapping):
            return to_names(where)
        return [
            f"{column}={value}"
            for column, values in where.items()
            for value in to_names("" if values is None else values)
        ]

    @model_validator(mode="after")
    def _validate_method(self) -> Self:
        if self.method not in ("auto", *METHODS_BY_ENCODER[self.encoder]):
            raise InputError(
                f"The method '{self.method}' does not work with the encoder '{self.encoder}'. "
                f"Choose one of {format_names(METHODS_BY_ENCODER[self.encoder])}."
            )
        return self

    @property
    def uses_all_regions(self) -> bool:
        return not self.source and not self.target

    def format_domains(self) -> str:
        """Return the source and the target as a phrase."""
        if self.target in ("", self.source):
            return self.source or "all regions"
        return f"{self.source} to {self.target}"

    @property
    def resolved_method(self) -> MethodName:
        return METHODS_BY_ENCODER[self.encoder][0] if self.method == "auto" else self.method
