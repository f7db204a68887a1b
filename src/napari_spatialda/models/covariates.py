"""The encoding of clinical columns as numbers, fitted on training patients only."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from napari_spatialda._utils.arguments import Names, to_names
from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda.data.clinical import get_patient_values, require_clinical_column
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import Outcome

type CovariateKind = Literal["number", "ordered", "category"]

# A column is numeric or ordered if this share of its distinct values is. The rest are missing.
_MIN_PARSED_SHARE = 0.8
# With fewer patients, a covariate can agree with an outcome by chance.
_MIN_DUPLICATE_PATIENT_COUNT = 12
_MIN_DUPLICATE_CORRELATION = 0.99
_NUMBER = re.compile(r"[<>≤≥~=]*\s*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(?:\+|%|y\w*)?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}(?!\d)")
_STAGE = re.compile(
    r"(?:(?:stage|grade|figo|ajcc|who|ecog|[ycpr]{0,2}[tnm]|g)[ _-]?)?"
    r"(?P<level>\d|iv|i{1,3})[ _-]?(?:(?P<sublevel>[a-d])\d?|mi|\(.*\))?"
)
_IN_SITU = re.compile(r"[ycp]{0,2}t(is|a)")
_ROMAN_LEVELS = {"i": 1, "ii": 2, "iii": 3, "iv": 4}
_WORD_LEVELS = {
    **dict.fromkeys(("low", "well", "mild"), 1),
    **dict.fromkeys(("intermediate", "medium", "moderate", "moderately"), 2),
    **dict.fromkeys(("high", "poor", "poorly", "severe"), 3),
    "undifferentiated": 4,
}
_UNKNOWN = re.compile(
    r"|unknown|unk|missing|nan?|n/a|nd|[ycp]{0,2}[tnmg]x|stage x"
    r"|\[?not (available|reported|known|assessed|done|evaluated)\]?"
)


@dataclass(frozen=True)
class Covariate:
    """The encoding of one column. A category has an indicator for each of ``levels``.

    ``reference`` is a category's most frequent level, which has no indicator.
    """

    column: str
    kind: CovariateKind
    levels: tuple[str, ...] = ()
    reference: str = ""

    @classmethod
    def fit(cls, column: str, values: Sequence[str], *, is_categorical: bool = False) -> Self:
        counts = Counter(key for key in map(_normalize_value, values) if key)
        if not is_categorical:
            kind: CovariateKind
            for kind in ("number", "ordered"):
                parse = _parse_number if kind == "number" else _parse_level
                parsed_count = sum(not math.isnan(parse(key)) for key in counts)
                # "1", "2", "3", "4" and "4a" are stages, and none of them is missing.
                is_stage = kind == "number" and parsed_count < sum(
                    not math.isnan(_parse_level(key)) for key in counts
                )
                if parsed_count >= _MIN_PARSED_SHARE * len(counts) and not is_stage:
                    return cls(column, kind)
        reference, *levels = sorted(counts, key=lambda key: (-counts[key], key)) or [""]
        return cls(column, "category", tuple(sorted(levels)), reference)

    @property
    def names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.column}={level}" for level in self.levels]
        return [self.column]

    def encode(self, values: Sequence[str]) -> Floats:
        """Return (patients, terms). A missing value or an unseen level gives a row of NaN."""
        keys = np.array([_normalize_value(value) for value in values], dtype=object)
        if self.kind == "category":
            indicators = (keys[:, None] == np.array(self.levels, dtype=object)).astype(float)
            indicators[(keys != self.reference) & ~indicators.any(axis=1)] = np.nan
            return indicators
        parse = _parse_number if self.kind == "number" else _parse_level
        return np.array([parse(key) for key in keys], dtype=float).reshape(-1, 1)


@dataclass(frozen=True)
class CovariateEncoder:
    """Turns a frame of strings, with a row for each patient, into standardized terms.

    A number or an ordered stage is one term, and a category has one for each level but the most
    frequent. A missing value takes the training mean. Terms that do not vary are dropped.
    """

    covariates: tuple[Covariate, ...]
    is_used: Mask
    means: Floats
    scales: Floats

    @classmethod
    def fit(cls, frame: pd.DataFrame, categorical_columns: Collection[str] = ()) -> Self:
        """Fit on the training patients. ``categorical_columns``, as batches, are never numbers."""
        covariates = tuple(
            Covariate.fit(name, list(frame[name]), is_categorical=name in categorical_columns)
            for name in frame.columns
        )
        terms = pd.DataFrame(_encode_terms(covariates, frame))
        is_used = (terms.max() > terms.min()).to_numpy()
        terms = terms.loc[:, is_used]
        return cls(covariates, is_used, terms.mean().to_numpy(), terms.std(ddof=0).to_numpy())

    @property
    def names(self) -> list[str]:
        names = [name for covariate in self.covariates for name in covariate.names]
        return [name for name, is_used in zip(names, self.is_used, strict=True) if is_used]

    def transform(self, frame: pd.DataFrame) -> Floats:
        """Return (patients, terms), in the order of ``names``."""
        terms = _encode_terms(self.covariates, frame)[:, self.is_used]
        return np.nan_to_num((terms - self.means) / self.scales)

    def get_missing_mask(self, frame: pd.DataFrame) -> Mask:
        """Return which patients of ``frame`` lack a value of any covariate."""
        is_empty = frame.map(_normalize_value).eq("").to_numpy(bool).any(axis=1)
        return is_empty | np.isnan(_encode_terms(self.covariates, frame)).any(axis=1)


def read_covariates(cohort: Cohort, columns: Names | None, outcome: Outcome | None) -> pd.DataFrame:
    """Return the clinical ``columns`` as strings, indexed by patient. A missing value is ``""``.

    Raises:
        InputError: A column is unknown, defines ``outcome``, or cannot be a covariate.
    """
    patients = sorted({sample.patient for sample in cohort.samples.values()})
    frame = pd.DataFrame(index=pd.Index(patients, name="patient"))
    for name in to_names(columns):
        column = require_clinical_column(cohort, name)
        if outcome and column in outcome.columns:
            raise InputError(
                f"covariate='{column}' is part of the outcome '{outcome.name}', and would predict "
                "it by definition. Choose another column."
            )
        frame[column] = pd.Series(get_patient_values(cohort, column), dtype=object)
        covariate = Covariate.fit(column, list(frame[column]))
        if len(set(frame[column].map(_normalize_value)) - {""}) < 2:
            raise InputError(
                f"covariate='{column}' has no two different values among these patients. "
                "Leave it out."
            )
        if outcome and (outcome_column := _find_duplicated_column(frame[column], outcome)):
            raise InputError(
                f"covariate='{column}' duplicates '{outcome_column}' of the outcome "
                f"'{outcome.name}', and would predict it by definition. Choose another column."
            )
        if covariate.kind == "number" and (
            ambiguous_values := list(filter(_AMBIGUOUS_NUMBER.match, frame[column]))
        ):
            raise InputError(
                f"covariate='{column}' holds '{ambiguous_values[0]}', whose comma could mark "
                "decimals or thousands. Write its numbers with decimal points, and import it again."
            )
        if len(covariate.levels) >= max(len(patients) / 2, 5):
            raise InputError(
                f"covariate='{column}' has {len(covariate.levels) + 1} categories among "
                f"{len(patients)} patients. Join them into a few, or write the column as numbers."
            )
    return frame


def _find_duplicated_column(values: pd.Series, outcome: Outcome) -> str | None:
    """Return the event or time column of ``outcome`` that ``values``, by patient, only recode."""
    keys = values[values.index.isin(outcome.times)].map(_normalize_value)
    keys = keys[keys != ""]
    if len(keys) < _MIN_DUPLICATE_PATIENT_COUNT:
        return None
    statuses = keys.index.map(outcome.values)
    pair_counts = Counter(zip(keys, statuses, strict=True))
    if len(pair_counts) == keys.nunique() == statuses.nunique() == 2:
        return outcome.event_column if min(pair_counts.values()) >= 3 else None
    numbers = pd.DataFrame({"value": keys.map(_parse_number), "time": pd.Series(outcome.times)})
    numbers = numbers.dropna()
    # A time in another unit is proportional to the outcome's, up to rounding.
    is_time = (
        numbers.nunique().min() >= _MIN_DUPLICATE_PATIENT_COUNT
        and numbers["value"].corr(numbers["time"]) > _MIN_DUPLICATE_CORRELATION
    )
    return outcome.name if is_time else None


def _encode_terms(covariates: Sequence[Covariate], frame: pd.DataFrame) -> Floats:
    blocks = [covariate.encode(list(frame[covariate.column])) for covariate in covariates]
    return np.hstack([np.empty((len(frame), 0)), *blocks])


def _normalize_value(value: str) -> str:
    """Return ``value`` in lowercase, or ``""`` if it stands for an unknown one."""
    key = " ".join(value.casefold().replace("−", "-").split())
    return "" if _UNKNOWN.fullmatch(key) else key


def _parse_number(key: str) -> float:
    match = _NUMBER.fullmatch(key)
    return float(match[1].replace(",", ".")) if match else math.nan


def _parse_level(key: str) -> float:
    """Return the rank of a stage or a grade: ``iii`` gives 3, and ``pt2b`` gives 2.25."""
    if _IN_SITU.fullmatch(key):
        return 0
    if match := _STAGE.fullmatch(key.removesuffix(".0")):
        level = _ROMAN_LEVELS.get(match["level"]) or int(match["level"])
        return level + "abcd".index(match["sublevel"] or "a") / 4
    return _WORD_LEVELS.get(re.sub(r"[ -](differentiated|grade)$", "", key), math.nan)
