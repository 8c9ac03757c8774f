"""Average precision and bootstrap intervals."""
