"""Dataset readers, one per layout, and the class table that they share."""
