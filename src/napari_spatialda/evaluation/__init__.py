"""Patient folds, held-out scores and explanations."""
