"""Feature extractors of the default model."""
