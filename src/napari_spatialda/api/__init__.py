"""The public functions: typed, documented and blocking forms of the workflows."""
