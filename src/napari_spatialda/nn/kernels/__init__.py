"""Fused implementations of the primitives of the encoders."""
