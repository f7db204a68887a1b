"""Conserved Immune Topology (CIT): aggregates, the margin and the ten descriptors."""
