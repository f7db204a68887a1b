"""The auxiliary tasks of the domain adaptation methods, one module for each method."""
