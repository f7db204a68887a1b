"""Analyses of one sample that need no labels."""
