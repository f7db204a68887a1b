"""Detection of a model's cell types that a cohort lacks for a technical reason.

A type that was respelled, merged or ignored has a count of zero, which a model would take for
strong evidence. If a type has the fractions f₁ … f_R in the training regions, a patient with n
cells lacks it with probability mean(exp(−n f_r)), and patients are independent.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.data.cohort import Cohort, Sample
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.io.type_map import ABSENT
from napari_spatialda.models.model_card import ModelCard

# A type is missing if its absence has a lower probability than this.
_MAX_PROBABILITY = 0.01
# The same, where the cohort has a cause: an unknown type, a rename or the role ignore.
_MAX_PROBABILITY_WITH_CAUSE = 0.5

# Pairs of a cohort's type and the model's name for it.
type TypeMap = Sequence[tuple[str, str]]


def translate_types(names: Iterable[str], card: ModelCard, type_map: TypeMap) -> tuple[str, ...]:
    """Return the model's name for each of ``names``; an unknown one is unchanged."""
    renames, known_types = dict(type_map), card.known_types
    return tuple(renames.get(name) or match_spelling(name, known_types) for name in names)


class TypeCoverage:
    """Which types of ``card`` the study of ``cohort`` lacks.

    ``fractions`` is (training regions, vocabulary).
    """

    def __init__(
        self, card: ModelCard, fractions: Floats, cohort: Cohort, type_map: TypeMap
    ) -> None:
        self._card, self._fractions, self._samples = card, fractions, cohort.study_samples
        names = list(cohort.used_roles)
        model_names = dict(zip(names, translate_types(names, card, type_map), strict=True))
        ignored_types = {name for name in names if cohort.used_roles[name] == "ignore"}
        self._types_by_sample = {
            name: {model_names[type_name] for type_name in set(sample.types) - ignored_types}
            for name, sample in self._samples.items()
        }
        self._edited_types = {model_names[name] for name in ignored_types}
        self._edited_types.update(translate_types(cohort.typing["renames"], card, ()))
        self._absent_types = {model_name for name, model_name in type_map if name == ABSENT}
        self._missing_by_group: dict[tuple[bool, str | None], set[str]] = {}

    def find_missing_types(self, sample: str) -> tuple[str, ...]:
        """Return the types that ``sample`` and all samples typed like it lack improbably."""
        is_new = self._samples[sample].content_key not in self._card.fold_of_sample
        unknown_types = self._types_by_sample[sample].difference(self._card.known_types)
        groups = [(is_new, None), *((False, name) for name in unknown_types)]
        for group in groups:
            if group not in self._missing_by_group:
                self._missing_by_group[group] = self._find_missing_in_group(*group)
        return tuple(sorted(set().union(*(self._missing_by_group[group] for group in groups))))

    def _find_missing_in_group(self, only_new: bool, unknown_type: str | None) -> set[str]:
        """Test the samples that have ``unknown_type``, or the new ones, or all of the study."""
        samples = [
            sample
            for name, sample in self._samples.items()
            if (unknown_type is None or unknown_type in self._types_by_sample[name])
            and not (only_new and sample.content_key in self._card.fold_of_sample)
        ]
        present_types = self._absent_types.union(
            *(self._types_by_sample[sample.name] for sample in samples)
        )
        return {
            name
            for code, name in enumerate(self._card.vocabulary)
            if name not in present_types
            and _compute_absence_probability(self._fractions[:, code], samples)
            < (
                _MAX_PROBABILITY_WITH_CAUSE
                if unknown_type or name in self._edited_types
                else _MAX_PROBABILITY
            )
        }


def _compute_absence_probability(fractions: Floats, samples: Iterable[Sample]) -> float:
    cell_counts = Counter[str]()
    for sample in samples:
        cell_counts[sample.patient] += sample.cell_count
    return float(np.exp(-np.outer(list(cell_counts.values()), fractions)).mean(axis=1).prod())


def propose_type_map(card: ModelCard, roles: Mapping[str, str]) -> dict[str, str]:
    """Return, for each type in ``roles`` that ``card`` does not know, the most similar unused one.

    A type without a similar name gets an empty string. The user must confirm the result.
    """
    model_names = dict(zip(roles, translate_types(roles, card, ()), strict=True))
    unused_types = {
        name.casefold(): name for name in card.vocabulary if name not in model_names.values()
    }
    return {
        name: unused_types[matches[0]]
        if (matches := get_close_matches(name.casefold(), unused_types, 1, 0.5))
        else ""
        for name, model_name in model_names.items()
        if model_name not in card.known_types and roles[name] != "ignore"
    }
