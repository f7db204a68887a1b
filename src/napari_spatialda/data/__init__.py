"""The data types: cells, roles, regions, outcomes and the cohort."""
