"""Simulated tissue with a known ground truth."""
