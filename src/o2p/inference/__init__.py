"""From segment scores to label maps."""
