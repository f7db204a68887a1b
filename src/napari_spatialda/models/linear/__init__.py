"""The default model: a linear head on extracted features."""
