"""The schema of ``project.json``."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from napari_spatialda._utils.records import Key, Record, RecordFile
from napari_spatialda.data.clinical import STRUCTURAL_COLUMNS, propose_batch_columns
from napari_spatialda.data.colors import choose_type_color
from napari_spatialda.data.niches import NicheSet
from napari_spatialda.data.outcomes import DEFAULT_OUTCOME_NAME, Outcome
from napari_spatialda.data.phenotypes import Phenotyper
from napari_spatialda.data.regions import DEFAULT_ANNOTATION_SET, EXCLUDE, PLACE_TYPES
from napari_spatialda.data.roles import Role, propose_role
from napari_spatialda.project.outcome_record import OutcomeRecord
from napari_spatialda.settings import TopologySettings


class ImageRecord(Record):
    """A reference to a slide. Both paths are tried, so the project or both can be moved.

    ``pixel_um`` is the width of a pixel, and ``aspect_ratio`` its height divided by its width.
    """

    absolute: str
    relative: str
    pixel_um: float
    origin_um: tuple[float, float] = (0, 0)
    aspect_ratio: float = 1

    def get_unit_xy_um(self, unit_um: float) -> tuple[float, float]:
        """Return the µm per unit along x and y. They differ only if the unit is this pixel."""
        return unit_um, unit_um * (self.aspect_ratio if unit_um == self.pixel_um else 1)


class Placement(Record):
    """How a table's scaled positions were moved: swapped, then flipped, then offset.

    A flipped coordinate is its axis's ``mirror_um`` less its value.
    """

    swap_xy: bool
    flip: tuple[bool, bool]
    mirror_um: tuple[float, float]
    offset_um: tuple[float, float]


class LabelTable(Record):
    """The samples, patients, columns and outcomes of the imported table ``file_name``."""

    file_name: str
    columns: list[str]
    samples: list[str]
    patients: list[str]
    outcomes: list[str] = Field(default_factory=lambda: [DEFAULT_OUTCOME_NAME])


class PhenotypeRecord(Record):
    """``key`` names a sample's file of types and states. ``types_key`` is empty without types."""

    key: Key
    types_key: str = ""

    @property
    def relative_path(self) -> str:
        return f"cells/{self.key}.phenotypes.parquet"


class SampleRecord(Record):
    """``cells`` names the content. ``table`` numbers the file that it came in, for export's order.

    ``pixel_um`` is what its positions were multiplied by, if they were pixels. ``anndata`` names
    the stored copy of the AnnData file that it came in. Format 1 has no ``placement``.
    """

    cells: Key
    count: int
    table: int
    types: list[str]
    pixel_um: float | None = None
    image: ImageRecord | None = None
    placement: Placement | None = None
    anndata: Key | None = None
    phenotypes: PhenotypeRecord | None = None
    # The values that its name was made of, by column, so that a samples table can join on them.
    name_parts: dict[str, str] = Field(default_factory=dict)
    # The imported columns that became its regions, and are no longer shown as columns.
    region_columns: list[str] = Field(default_factory=list)

    @property
    def types_key(self) -> str:
        """A digest of the types that rules gave its cells, or ``""`` if none did."""
        return self.phenotypes.types_key if self.phenotypes else ""

    @property
    def known_pixel_um(self) -> float | None:
        """The pixel size of its slide. A ``pixel_um`` of 1 only means that cells came in µm."""
        if self.image:
            return self.image.pixel_um
        return None if self.pixel_um == 1 else self.pixel_um


class Typing(Record):
    """Applied to the imported types when cells are read, so it is always reversible.

    Samples with every column of ``thresholds`` are typed by them. Then ``renames`` applies.
    """

    thresholds: dict[str, float] = Field(default_factory=dict)
    renames: dict[str, str] = Field(default_factory=dict)

    @property
    def is_set(self) -> bool:
        return bool(self.thresholds or self.renames)


_ContentPath = Annotated[str, Field(pattern=r"^(cells|anndata)/[a-z0-9-]+[.a-z0-9]+$")]
ItemKind = Literal["sample", "place-type", "model", "set", "channel"]


class Patch(Record):
    """A replacement of the items ``old`` by ``new`` in the JSON of the index.

    ``path`` ends in the index at which the items start in a list, or in a key of at most one item.
    """

    path: list[str | int] = Field(min_length=1)
    old: list[Any]
    new: list[Any]


class Change(Record):
    """A rename, or with an empty ``new_name`` a removal, and all that its undo needs.

    ``position`` is the item's index among those of its ``kind``. The former regions of each of
    ``region_samples`` are in ``trash/``. ``whole_samples`` had the place-type in the samples table.

    The kind ``edit`` is described by ``name``, and consists of ``patches``. The former values refer
    to ``retained_files``, and hold only for the samples of ``samples_digest``, if that is set.
    """

    number: int
    kind: ItemKind | Literal["edit"]
    name: str
    new_name: str = ""
    position: int = 0
    sample: SampleRecord | None = None
    clinical_row: dict[str, str] | None = None
    phenotyper_digest: str = ""
    model_id: Key | None = None
    region_samples: list[str] = Field(default_factory=list)
    whole_samples: list[str] = Field(default_factory=list)
    was_active: bool = False
    was_merged: bool = False
    patches: list[Patch] = Field(default_factory=list)
    retained_files: list[_ContentPath] = Field(default_factory=list)
    samples_digest: str = ""


class Index(RecordFile):
    format: int = 3
    samples: dict[str, SampleRecord] = Field(default_factory=dict)
    # By sample: its patient, and the other columns of the samples table.
    clinical: dict[str, dict[str, str]] = Field(default_factory=dict)
    # By patient: the columns of tables without samples. Every patient that one lists has an entry.
    patient_rows: dict[str, dict[str, str]] = Field(default_factory=dict)
    outcomes: dict[str, OutcomeRecord] = Field(default_factory=dict)
    # The outcome that the latest import named, which is used if no other is chosen.
    default_outcome: str = DEFAULT_OUTCOME_NAME
    # The batch columns that the user named. None stands for the proposed ones.
    batch_columns: list[str] | None = None
    roles: dict[str, Role] = Field(default_factory=dict)
    colors: dict[str, Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]] = Field(default_factory=dict)
    typing: Typing = Field(default_factory=Typing)
    phenotyper: Phenotyper | None = None
    place_types: list[str] = Field(default_factory=lambda: [*PLACE_TYPES, EXCLUDE])
    # The set that is drawn into, trained on, classified and exported.
    annotation_set: str = DEFAULT_ANNOTATION_SET
    topology: TopologySettings = Field(default_factory=TopologySettings)
    models: dict[str, Key] = Field(default_factory=dict)
    niches: NicheSet | None = None
    # The model that classified last: its predictions go into exports.
    last_classifier: Key | None = None
    # The names of the files in regions/, so that a lost one is detected.
    region_files: set[str] = Field(default_factory=set)
    # The head digest of each imported file by its absolute path. No output replaces one.
    imported_files: dict[str, str] = Field(default_factory=dict)
    label_tables: list[LabelTable] = Field(default_factory=list)
    history: list[Change] = Field(default_factory=list)
    # The user's name for a channel, by its name in the slides.
    channel_names: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _migrate_labels(cls, content: Any) -> Any:
        """Turn the ``labels`` of formats 1 and 2 into the outcome ``label``."""
        if not (isinstance(content, dict) and "labels" in content):
            return content
        content = dict(content)
        if labels := content.pop("labels"):
            content["outcomes"] = {DEFAULT_OUTCOME_NAME: {"values": labels}}
        content["patient_rows"] = {
            patient: {}
            for table in content.get("label_tables", ())
            if not table["samples"]
            for patient in table["patients"]
        }
        return content

    @model_validator(mode="after")
    def _migrate_format(self) -> Self:
        # Later formats only add fields, whose defaults describe a project of an earlier one.
        self.format = 3
        return self

    @field_serializer("region_files")
    def _sort_region_files(self, names: set[str]) -> list[str]:
        return sorted(names)

    def list_content_files(self) -> set[str]:
        """Return the relative paths of the content-addressed files of samples, removed ones too."""
        records = [*self.samples.values(), *(item.sample for item in self.history if item.sample)]
        cells_paths = {f"cells/{record.cells}.parquet" for record in records}
        cells_paths |= {record.phenotypes.relative_path for record in records if record.phenotypes}
        cells_paths.update(path for change in self.history for path in change.retained_files)
        return cells_paths | {
            f"anndata/{sample.anndata}.h5ad" for sample in records if sample.anndata
        }

    @property
    def next_change_number(self) -> int:
        return self.history[-1].number + 1 if self.history else 1

    def rename_channels(self, names: Sequence[str]) -> list[str]:
        """Return the user's names for the channels ``names`` of one slide, unless two collide."""
        new_names = [self.channel_names.get(name, name) for name in names]
        return [
            new_name if new_names.count(new_name) == 1 else name
            for name, new_name in zip(names, new_names, strict=True)
        ]

    def rename_sample_references(self, name: str, new_name: str) -> None:
        """Replace the sample ``name`` with ``new_name`` in every field but ``samples``."""
        self.clinical = {
            new_name if key == name else key: row for key, row in self.clinical.items()
        }
        for table in self.label_tables:
            table.samples = [new_name if sample == name else sample for sample in table.samples]
        for gate in self.phenotyper.manual_gates if self.phenotyper else ():
            if gate.sample == name:
                gate.sample = new_name

    def get_patient(self, sample: str) -> str:
        return self.clinical.get(sample, {}).get("patient") or sample

    def has_named_patient(self, sample: str) -> bool:
        """Return whether a table or the user gave the patient of ``sample``."""
        if patient := self.clinical.get(sample, {}).get("patient"):
            # An import gives this name to an unlisted sample whose own name is taken.
            return patient != f"sample {sample}"
        return sample in self.patient_rows

    def get_attributes(self, sample: str) -> dict[str, str]:
        """Return the clinical columns of ``sample``, with those of its patient."""
        sample_row = self.clinical.get(sample, {})
        patient_row = self.patient_rows.get(self.get_patient(sample), {})
        return sample_row | {
            name: value for name, value in patient_row.items() if not sample_row.get(name)
        }

    def list_clinical_columns(self) -> list[str]:
        rows = [*self.clinical.values(), *self.patient_rows.values()]
        names = dict.fromkeys(name for row in rows for name in row)
        return [name for name in names if name not in STRUCTURAL_COLUMNS]

    def get_batch_columns(self) -> list[str]:
        """Return the batch columns that the user named, or else the proposed ones."""
        if self.batch_columns is not None:
            return [name for name in self.batch_columns if name in self.list_clinical_columns()]
        return propose_batch_columns(
            (self.get_patient(sample), self.get_attributes(sample)) for sample in self.samples
        )

    def get_outcome(self, name: str) -> Outcome:
        """Return a copy of the outcome ``name``, which is empty if there is none."""
        return self.outcomes.get(name, OutcomeRecord()).to_outcome(name)

    @property
    def label_outcome(self) -> str:
        """The name of the default outcome if it has classes, and else ``label``."""
        record = self.outcomes.get(self.default_outcome)
        return self.default_outcome if record and not record.event_column else DEFAULT_OUTCOME_NAME

    @property
    def labels(self) -> Mapping[str, str]:
        """The class of each patient in ``label_outcome``."""
        return self.get_outcome(self.label_outcome).values

    def get_used_roles(self) -> dict[str, Role]:
        used_types = {name for sample in self.samples.values() for name in sample.types}
        return {name: role for name, role in self.roles.items() if name in used_types}

    def has_role(self, role: Role) -> bool:
        return role in self.get_used_roles().values()

    def register_new_types(self) -> None:
        """Propose a role for each new type, and assign it a permanent colour."""
        used_types = {name for sample in self.samples.values() for name in sample.types}
        self.roles |= {name: propose_role(name) for name in sorted(used_types - set(self.roles))}
        for name in sorted(used_types - set(self.colors)):
            self.colors[name] = choose_type_color(self.roles[name], set(self.colors.values()))
