"""Cell types and marker states from intensities: rules, gates and refinement."""
