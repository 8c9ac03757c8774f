"""The scikit-learn estimators that wrap whole pipelines."""
