"""The content of ``model.json``."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from napari_spatialda._utils.atomic import write_text
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.records import Key, Record, RecordFile
from napari_spatialda.data.outcomes import DEFAULT_OUTCOME_NAME
from napari_spatialda.data.phenotypes import TypingRecipe
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.models.model_spec import ModelSpec, get_format_1_spec
from napari_spatialda.models.score import ALL_REGIONS_TITLE, format_unscored_patients
from napari_spatialda.models.score import Score as Score
from napari_spatialda.settings import TrainSettings

# These name patients or samples, so only the project that trained the model stores them.
_PATIENT_FIELDS = {
    *("fold_of_patient", "outcome_of_patient", "changed_patients", "unscored_patients", "notes"),
}


class AlignedDomain(Record):
    """A domain that is scored as the source, plus ``offsets`` of shape (folds, classes)."""

    name: str
    offsets: list[list[float]]


class ModelCard(RecordFile):
    """A model's settings, architecture, folds and scores. Earlier formats are migrated on read.

    ``vocabulary`` lists the cell types that have features; ``rare_types`` share one code.
    ``scores`` includes the baselines, and ``score_index_of_domain`` indexes the model's rows.
    ``unscored_patients`` has the reason for each labelled patient who is not in the first score.
    ``pooled_domains`` are the domains that a model of all regions was trained on.
    """

    format: int = 3
    id: Key
    settings: TrainSettings
    spec: ModelSpec
    device: str
    classes: list[str]
    vocabulary: list[str]
    rare_types: list[str]
    ignored_types: list[str]
    fold_of_patient: dict[str, int] = Field(default_factory=dict)
    # The values that were learned and scored, as Outcome.format_value gives them.
    outcome_of_patient: dict[str, str] = Field(default_factory=dict)
    # The patients whose value or samples in the project differ from those in training.
    changed_patients: list[str] = Field(default_factory=list)
    # Keyed by the digest of a sample's cells, which does not change if its patient is renamed.
    fold_of_sample: dict[str, int] = Field(default_factory=dict)
    smallest_region_cells: int
    largest_region_cells: int
    typical_region_cells: int
    typical_region_um: float
    other_places: list[AlignedDomain] = Field(default_factory=list)
    scores: list[Score] = Field(default_factory=list)
    score_index_of_domain: dict[str, int] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    unscored_patients: dict[str, str] = Field(default_factory=dict)
    pooled_domains: list[str] = Field(default_factory=list)
    # The cohort's batch columns when it was scored.
    batch_columns: list[str] = Field(default_factory=list)
    # The batch columns that the project has had only since. read_card sets them.
    new_batch_columns: list[str] = Field(default_factory=list, exclude=True)
    # The composition baseline of all source regions: (vocabulary + 1, classes), intercept last.
    composition_coefficients: list[list[float]] = Field(default_factory=list)
    # A model of format 1 or 2 was trained on every cell inside an outline, and is applied so.
    shares_overlaps: bool = False
    # The rules, gating and roles that typed the training cells, if they were typed here.
    typing_recipe: TypingRecipe | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, content: Any) -> Any:
        if not isinstance(content, dict) or content.get("format") != 1:
            return content
        settings = content["settings"]
        score_indices = {
            score["place"]: index
            for index, score in enumerate(content["scores"])
            if score["model"] not in ("majority", "composition")
        }
        spec = get_format_1_spec(settings["encoder"], settings["size"])
        return content | {"format": 2, "spec": spec, "score_index_of_domain": score_indices}

    @model_validator(mode="after")
    def _migrate_format_2(self) -> Self:
        # Format 3 adds fields, whose defaults describe a model of format 2.
        self.shares_overlaps |= self.format < 3
        self.format = 3
        return self

    @property
    def title(self) -> str:
        return f"{self.settings.encoder} + {self.settings.resolved_method}"

    @property
    def outcome_name(self) -> str:
        """The outcome that was learned. Formats 1 and 2 had only one, and do not record it."""
        return self.settings.outcome or DEFAULT_OUTCOME_NAME

    @property
    def domains(self) -> list[str]:
        """The source, the target and the aligned domains. ``NoveltyDetector`` indexes this list."""
        aligned_names = [domain.name for domain in self.other_places]
        return [self.settings.source, self.settings.target, *aligned_names]

    @property
    def known_types(self) -> list[str]:
        return [*self.vocabulary, *self.rare_types, *self.ignored_types]

    def is_target(self, domain: str) -> bool:
        """Return whether ``domain`` is the target, and the target is not also the source."""
        return domain == self.settings.target and domain != self.settings.source

    def is_untested(self, domain: str) -> bool:
        """Return whether a region's ``domain`` is one that the model was not trained on."""
        # An empty pooled domain stands for whole samples, which hold every place-type.
        known_domains = ["", *self.domains, *self.pooled_domains]
        is_known = match_spelling(domain, known_domains) in known_domains
        return not is_known and "" not in self.pooled_domains

    def get_score(self, domain: str) -> Score | None:
        """Return the model's score in ``domain``, or else its first score, or None."""
        indices = self.score_index_of_domain
        if not indices:
            return None
        return self.scores[indices.get(domain, min(indices.values()))]

    def list_warnings(self) -> list[str]:
        """Return the caveat of the target's score, if any, ``notes``, and the unscored patients."""
        score = self.get_score(self.settings.target)
        caveats = [score.caveat_text] if score and score.caveat else []
        if self.scores and self.new_batch_columns:
            caveats.append(self.format_batch_warning())
        if self.changed_patients:
            caveats.append(
                "The scores are withdrawn, because the outcome or the samples of "
                f"{format_names(self.changed_patients, 4)} have changed since training. "
                "Train the model again."
            )
        return [*caveats, *self.notes, *format_unscored_patients(self.unscored_patients)]

    def format_batch_warning(self) -> str:
        """Return a warning about ``new_batch_columns``, or an empty string if there are none."""
        names = format_names(self.new_batch_columns)
        warning = f"These scores ignore the batches {names}. Train again."
        return warning if self.new_batch_columns else ""

    def format_summary(self) -> str:
        """Return the encoder, the method, the domains and the held-out score in one line."""
        summary = f"{self.title}, {self.settings.source} → {self.settings.target}"
        if self.settings.uses_all_regions:
            summary = f"{self.title}, {ALL_REGIONS_TITLE}"
        if score := self.get_score(self.settings.target):
            summary += f", {score.format_auc()} in {score.place}"
        return summary

    def withdraw_scores(self, changed_patients: list[str]) -> Self:
        """Return the card without the scores that ``changed_patients`` have made invalid."""
        update = {"changed_patients": changed_patients, "scores": [], "score_index_of_domain": {}}
        return self.model_copy(update=update)

    def copy_patient_fields(self, source: Self) -> Self:
        """Return the card with the fields of ``source`` that ``write_anonymous`` omits."""
        update = {name: getattr(source, name) for name in _PATIENT_FIELDS}
        update["settings"] = self.settings.model_copy(update={"where": source.settings.where})
        return self.model_copy(update=update)

    def write_anonymous(self, path: Path) -> None:
        """Write the card without the fields that name patients."""
        exclude: dict[str, Any] = dict.fromkeys(_PATIENT_FIELDS, True)
        # A condition can name patients or samples.
        exclude["settings"] = {"where"}
        write_text(path, self.model_dump_json(indent=1, exclude=exclude))

    def add_score(self, score: Score) -> None:
        """Append ``score`` as the model's own, as opposed to a baseline's."""
        self.score_index_of_domain[score.place] = len(self.scores)
        self.scores.append(score)
