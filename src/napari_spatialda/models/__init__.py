"""Learners, feature extractors, the trained model and its scikit-learn estimator."""
