"""A cohort's domains: its place-types, or the values of a column of the samples table."""

from collections import Counter
from collections.abc import Collection

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.cohort import Cohort, CohortRegion
from napari_spatialda.data.regions import Region, match_spelling
from napari_spatialda.settings import TrainSettings

# The source and the target of a model that learns from all regions.
ALL_REGIONS = ""
# The most domains that get a score of their own.
MAX_DOMAIN_COUNT = 12


def list_domain_columns(cohort: Cohort) -> list[str]:
    """Return the valid values of the setting ``domain``."""
    columns = (name for sample in cohort.samples.values() for name in sample.attributes)
    return [name for name in dict.fromkeys(["place_type", *columns]) if name != "patient"]


def resolve_domain_column(cohort: Cohort, column: str) -> str:
    """Return ``column`` as ``cohort`` spells it, or raise if there is no such column."""
    columns = list_domain_columns(cohort)
    if (column := match_spelling(column, columns)) not in columns:
        raise InputError(
            f"domain='{column}' is invalid: the samples table has no column '{column}'. "
            f"Choose from {format_names(columns)}."
        )
    return column


def resolve_domains(settings: TrainSettings, domains: Collection[str], owner: str) -> TrainSettings:
    """Return ``settings`` with its source and target spelled as in ``domains``.

    ``owner`` names the data in the error for a source or target that is not in ``domains``.
    Without a target, the source is the target too. Without either, all regions are both.
    """
    if not settings.source and settings.target:
        raise InputError(
            f"target='{settings.target}' needs a source. Name one (--source), or leave out both "
            "to learn from all regions."
        )
    if not settings.target:
        if settings.method not in ("auto", "none", "supervised"):
            raise InputError(
                f"method='{settings.method}' adapts to a target, and none is named. Name a source "
                "and a target (--source, --target), or leave out the method."
            )
        settings = settings.model_copy(update={"target": settings.source, "method": "none"})
    if settings.uses_all_regions:
        return settings
    names = {
        "source": match_spelling(settings.source, domains),
        "target": match_spelling(settings.target, domains),
    }
    for parameter, name in names.items():
        if name not in domains:
            raise InputError(
                f"{owner}: no region has the {settings.domain} '{name}', so it cannot be the "
                f"{parameter}. Its regions have {format_names(domains)}. Draw or propose regions, "
                "give the samples table a column 'place_type', or leave out the source and the "
                "target to learn from all regions."
            )
    return settings.model_copy(update=names)


def count_domain_regions(cohort: Cohort, column: str) -> Counter[str]:
    """Return the number of regions with each non-empty value of ``column``."""
    regions = (region for sample in cohort.samples for region in cohort.list_regions(sample))
    return Counter(filter(None, (cohort.get_domain(region, column) for region in regions)))


def select_domain_regions(
    cohort: Cohort, column: str, domains: Collection[str]
) -> list[CohortRegion]:
    """Return the regions whose value of ``column`` is in ``domains``.

    ``ALL_REGIONS`` selects every region, and each sample without regions as one region.
    """
    selects_all = ALL_REGIONS in domains
    # Sorted by sample, so that results do not depend on the order of import.
    return [
        CohortRegion(cohort, region)
        for sample in sorted(cohort.samples)
        for region in cohort.list_regions(sample)
        or ([Region.from_sample(sample)] if selects_all else [])
        if selects_all or cohort.get_domain(region, column) in domains
    ]
