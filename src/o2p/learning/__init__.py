"""Projections, regressors and classifiers."""
