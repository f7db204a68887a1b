"""Encoders of cell maps."""
