"""The stages of each pipeline, beside the functions that add them to a job graph. Planning has no side effects."""
